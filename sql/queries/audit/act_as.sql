-- Records who is acting, in a setting that lasts for the rest of this transaction. Audit entries that the transaction
-- inserts get that name, because the default of the column `audit.actor` reads the setting.
SELECT set_config('entitled.actor', $actor, true)

-- Names the actor for the rest of this transaction. The column `audit.actor` takes this setting as its default.
SELECT set_config('entitled.actor', $actor, true)

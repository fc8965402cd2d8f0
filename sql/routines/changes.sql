CREATE OR REPLACE VIEW entitled.changes AS
SELECT cursor, at, id, store, license_id, subscription_id, account, cause, before, after,
    account_entitled, account_event
FROM entitled.change_log
WHERE cursor IS NOT NULL;

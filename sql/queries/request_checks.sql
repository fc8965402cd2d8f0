-- For the license $1, or for every stale license of the store $2.
WITH queued AS (
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, bulk, target_kind, target_id, forced)
    SELECT store, 'manual', 'manual', $1 IS NULL, 'own', id, $3 FROM entitled.license_states
    WHERE ($1 IS NULL OR id = $1) AND ($2 IS NULL OR store = $2 AND stale)
    RETURNING id, trusted_store_id, target_id
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested', CASE WHEN $3 THEN 'forced' END FROM queued
)
SELECT count(*), statement_timestamp() AS at FROM queued

-- $1 row, $2 store, $3 status, $4 since, $5 until select; $6 is a dry run. A finished sweep
-- stays finished. A row that a later verdict has satisfied finishes without a call.
WITH selected AS MATERIALIZED (
    SELECT id FROM entitled.webhook_inbox
    WHERE status <> 'processing' AND NOT (background AND status = 'done')
      AND ($1 IS NULL OR id = $1) AND ($2 IS NULL OR trusted_store_id = $2) AND ($3 IS NULL OR status = $3)
      AND ($4 IS NULL OR created_at >= $4) AND ($5 IS NULL OR created_at < $5)
    FOR UPDATE SKIP LOCKED
), retried AS (
    UPDATE entitled.webhook_inbox i
    SET status = 'pending', attempts = 0, next_attempt_at = now(), processed_at = NULL, outcome = NULL
    FROM selected WHERE i.id = selected.id AND NOT $6
    RETURNING i.id, i.trusted_store_id
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action) SELECT trusted_store_id, id, 'retry_requested' FROM retried
)
SELECT count(*) FROM selected

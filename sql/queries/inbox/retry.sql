-- Makes the inbox rows that match the filter pending again, except rows in progress and finished background checks. If
-- a row's licenses already have verdicts that are newer than the row, the row normally finishes without a call to the
-- store.
WITH selected AS MATERIALIZED (
    SELECT id FROM entitled.webhook_inbox
    WHERE status <> 'processing' AND NOT (background AND status = 'done')
      AND ($ids IS NULL OR id = ANY ($ids)) AND ($store IS NULL OR trusted_store_id = $store)
      AND ($status IS NULL OR status = $status)
      AND ($since IS NULL OR created_at >= $since) AND ($until IS NULL OR created_at < $until)
    FOR UPDATE SKIP LOCKED
), retried AS (
    UPDATE entitled.webhook_inbox i
    SET status = 'pending', attempts = 0, next_attempt_at = now(), deadline = least(i.deadline, now()),
        processed_at = NULL, outcome = NULL
    FROM selected WHERE i.id = selected.id AND NOT $dry_run
    RETURNING i.id, i.trusted_store_id
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action) SELECT trusted_store_id, id, 'retry_requested' FROM retried
)
SELECT count(*) FROM selected

WITH due AS MATERIALIZED (
    SELECT id FROM entitled.licenses WHERE settle_at <= statement_timestamp()
    ORDER BY settle_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), taken AS (
    UPDATE entitled.licenses SET due_at = least(due_at, settle_at), settle_at = NULL
    WHERE id = ANY (ARRAY(SELECT id FROM due))
    RETURNING id, store, settle_for
), queued AS (
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, target_kind, target_id, prompted_by)
    SELECT store, 'settle', 'settle', 'own', id, settle_for FROM taken
)
SELECT store, count(*) FROM taken GROUP BY store

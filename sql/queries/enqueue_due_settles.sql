-- $1 limit, $2 settle, $3 low water. A license with webhooks still in the inbox waits for the last of
-- them, and one whose settle is in the inbox already gets no second: a backlog costs each one settle.
WITH due AS MATERIALIZED (
    SELECT l.id, l.settle_at, (
        SELECT max(latest.created_at) + $2
        FROM (VALUES (l.license_id, 'license'), (l.subscription_id, 'subscription')) t (id, kind),
            LATERAL (SELECT created_at FROM entitled.webhook_inbox
                     WHERE (target_id, target_kind, trusted_store_id) = (t.id, t.kind, l.store) AND processed_at IS NULL
                     ORDER BY created_at DESC LIMIT 1) latest
    ) AS last_settles_at
    FROM entitled.licenses l WHERE settle_at BETWEEN $3 AND statement_timestamp()
    ORDER BY settle_at LIMIT $1 FOR NO KEY UPDATE OF l SKIP LOCKED
), taken AS (
    UPDATE entitled.licenses l
    SET due_at = least(l.due_at, l.settle_at),
        settle_at = CASE WHEN due.last_settles_at > statement_timestamp() THEN due.last_settles_at END
    FROM due WHERE l.id = due.id
    RETURNING l.id, l.store, l.settle_for, l.settle_at IS NOT NULL AS postponed, due.settle_at AS owed_since
), queued AS (
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, bulk, target_kind, target_id, prompted_by)
    SELECT store, 'settle', 'settle', true, 'own', id, settle_for FROM taken
    WHERE NOT postponed AND NOT EXISTS (
        SELECT FROM entitled.webhook_inbox
        WHERE (target_id, target_kind, trusted_store_id) = (taken.id, 'own', taken.store)
          AND processed_at IS NULL AND created_at >= taken.owed_since AND source = 'settle'
        OFFSET 0
    )
)
SELECT store, count(*) FROM taken GROUP BY store

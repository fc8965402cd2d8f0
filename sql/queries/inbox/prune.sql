WITH old_rows AS MATERIALIZED (
    SELECT old.id
    FROM (VALUES (false, $retention), (true, $background_retention)) AS kind (background, kept)
    CROSS JOIN LATERAL (
        SELECT id FROM entitled.webhook_inbox i
        WHERE status = 'done' AND i.background = kind.background AND processed_at < now() - kind.kept
        ORDER BY processed_at LIMIT $limit FOR UPDATE SKIP LOCKED
    ) old
), moot_rows AS MATERIALIZED (
    SELECT id FROM entitled.webhook_inbox i
    WHERE status = 'failed' AND created_at < now() - $retention
      AND entitled.is_answered(trusted_store_id, target_kind, target_id, created_at)
    LIMIT $limit FOR UPDATE SKIP LOCKED
), pruned AS (
    DELETE FROM entitled.webhook_inbox
    WHERE id = ANY (ARRAY(SELECT id FROM old_rows UNION ALL SELECT id FROM moot_rows))
    RETURNING 1
)
SELECT count(*) FROM pruned

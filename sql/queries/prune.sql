-- One small batch of everything past its time. $1 retention, $2 the same for background rows.
WITH old_rows AS MATERIALIZED (
    SELECT old.id
    FROM (VALUES (false, $1), (true, $2)) AS lane (background, kept)
    CROSS JOIN LATERAL (
        SELECT id FROM entitled.webhook_inbox i
        WHERE status = 'done' AND i.background = lane.background AND processed_at < now() - lane.kept
        ORDER BY processed_at LIMIT $3 FOR UPDATE SKIP LOCKED
    ) old
), moot_rows AS MATERIALIZED (
    SELECT id FROM entitled.webhook_inbox i
    WHERE status = 'failed' AND created_at < now() - $1
      AND NOT EXISTS (SELECT FROM entitled.targets(i.trusted_store_id, i.target_kind, i.target_id) l
                      WHERE (l.verified_at > i.created_at) IS NOT TRUE)
    LIMIT $3 FOR UPDATE SKIP LOCKED
), inbox AS (
    DELETE FROM entitled.webhook_inbox
    WHERE id = ANY (ARRAY(SELECT id FROM old_rows UNION ALL SELECT id FROM moot_rows))
    RETURNING 1
), audit AS (
    DELETE FROM entitled.audit
    WHERE id = ANY (ARRAY(SELECT id FROM entitled.audit ORDER BY id LIMIT $3)) AND at < now() - $1
    RETURNING 1
), oldest_changes AS (
    SELECT cursor, bool_and(at < now() - $1) OVER (ORDER BY cursor) AS in_old_prefix
    FROM (SELECT cursor, at FROM entitled.changes ORDER BY cursor LIMIT $3) page
), changes AS (
    DELETE FROM entitled.change_log
    WHERE cursor <= (SELECT max(cursor) FROM oldest_changes WHERE in_old_prefix)
    RETURNING cursor
), feed AS (
    UPDATE entitled.change_feed SET pruned_through = greatest(pruned_through, (SELECT max(cursor) FROM changes))
    WHERE EXISTS (SELECT FROM changes)
), activity AS (
    DELETE FROM entitled.hourly_activity WHERE hour < now() - interval '2 days'
), rejections AS (
    DELETE FROM entitled.rejections WHERE last_at < now() - interval '7 days'
)
SELECT (SELECT count(*) FROM inbox) + (SELECT count(*) FROM audit) + (SELECT count(*) FROM changes)

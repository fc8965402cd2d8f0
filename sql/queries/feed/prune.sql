WITH oldest AS (
    SELECT cursor, bool_and(at < now() - $retention) OVER (ORDER BY cursor) AS in_old_prefix
    FROM (SELECT cursor, at FROM entitled.changes ORDER BY cursor LIMIT $limit) page
), pruned AS (
    DELETE FROM entitled.change_log WHERE cursor <= (SELECT max(cursor) FROM oldest WHERE in_old_prefix)
    RETURNING cursor
), feed AS (
    UPDATE entitled.change_feed SET pruned_through = greatest(pruned_through, (SELECT max(cursor) FROM pruned))
    WHERE EXISTS (SELECT FROM pruned)
)
SELECT count(*) FROM pruned

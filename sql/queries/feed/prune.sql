-- Deletes one batch of the changes that are older than `retention`, oldest first. Like every statement that changes
-- committed rows of `change_log`, this statement first locks `change_feed`.
--
-- If the column `home` does not match `fingerprint_of_copy`, the database may have been restored, and nothing is
-- deleted. Pruning rewrites `home`, which would erase the mismatch before `assume_restore` had noticed it.
WITH locked AS MATERIALIZED (
    SELECT FROM entitled.change_feed
    WHERE (SELECT at < now() - $retention FROM entitled.changes ORDER BY cursor LIMIT 1)
      AND home = entitled.fingerprint_of_copy(xmin)
    FOR NO KEY UPDATE
), oldest AS (
    SELECT cursor, bool_and(at < now() - $retention) OVER (ORDER BY cursor) AS in_old_prefix
    FROM (SELECT cursor, at FROM entitled.changes WHERE EXISTS (SELECT FROM locked) ORDER BY cursor LIMIT $limit) page
), pruned AS (
    DELETE FROM entitled.change_log WHERE cursor <= (SELECT max(cursor) FROM oldest WHERE in_old_prefix)
    RETURNING cursor
), feed AS (
    UPDATE entitled.change_feed
    SET home = entitled.fingerprint_of_copy(),
        pruned_through = greatest(pruned_through, (SELECT max(cursor) FROM pruned))
    WHERE EXISTS (SELECT FROM pruned)
)
SELECT count(*) FROM pruned

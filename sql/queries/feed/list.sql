-- Reads the feed's bounds and one page of changes in a single snapshot, so that pruning cannot open a gap between the
-- bounds and the page. Postgres plans the statement with its parameter values, so the account filter drops out of the
-- plan if it is NULL.
SELECT f.head, f.pruned_through, $after <@ ANY (f.lost_cursors) AS lost, c.*
FROM entitled.change_feed f
LEFT JOIN LATERAL (
    SELECT * FROM entitled.changes WHERE cursor > $after AND ($account IS NULL OR account = $account)
    ORDER BY cursor LIMIT $limit
) c ON true

-- One snapshot for the bounds and the page, so that pruning cannot open a gap between them.
-- Planned with its values, so the filter falls away if it is NULL.
SELECT f.head, f.pruned_through, $after <@ ANY (f.lost_cursors) AS lost, c.*
FROM entitled.change_feed f
LEFT JOIN LATERAL (
    SELECT * FROM entitled.changes WHERE cursor > $after AND ($account IS NULL OR account = $account)
    ORDER BY cursor LIMIT $limit
) c ON true

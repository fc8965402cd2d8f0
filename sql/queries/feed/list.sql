-- Returns one page of changes, along with the feed's newest cursor and the cursor up to which changes have been pruned.
-- One statement reads all three. Otherwise changes could be pruned after `pruned_through` was read, and would be
-- missing from the page unnoticed. If `account` is NULL, its filter costs nothing, because Postgres knows the parameter
-- values when it plans the statement.
SELECT f.head, f.pruned_through, $after <@ ANY (f.lost_cursors) AS lost, c.*
FROM entitled.change_feed f
LEFT JOIN LATERAL (
    SELECT * FROM entitled.changes WHERE cursor > $after AND ($account IS NULL OR account = $account)
    ORDER BY cursor LIMIT $limit
) c ON true

-- Raises, updates or ends each given store's loss alarm, which warns that many of the store's customers have lost
-- access. Returns the stores that it changed. A store is skipped if another transaction has raised or ended its alarm
-- since this statement began. So if several instances run the statement at once, only one of them sees an alarm begin
-- or end.
UPDATE entitled.stores s
SET losing_since = CASE WHEN l.alarm THEN l.since END,
    most_lost = CASE WHEN l.alarm THEN greatest(s.most_lost, l.count) ELSE 0 END,
    losses_after = CASE WHEN l.alarm THEN s.losses_after ELSE now() END
FROM (SELECT losses.*, losses_after FROM entitled.losses($share) JOIN entitled.stores USING (store)) l
WHERE s.store = l.store AND s.store = ANY ($stores) AND (l.alarm <> l.raised OR l.alarm AND l.count > s.most_lost)
  AND (s.losing_since IS NOT NULL) = l.raised AND s.losses_after IS NOT DISTINCT FROM l.losses_after
RETURNING s.store, l.raised, l.alarm, l.since, l.count, l.licenses AS lost_licenses, l.store_status

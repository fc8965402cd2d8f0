-- Returns the time at which the feed stalled, or no row if the feed is not stalled. The feed is stalled if a change
-- that is over 30 seconds old still has no cursor, and no change has been given a cursor for 30 seconds. The first
-- condition alone is not enough, because the changes of a long transaction are already old when they commit.
SELECT greatest(oldest.at, f.published_at)
FROM entitled.change_feed f, (SELECT at FROM entitled.change_log WHERE cursor IS NULL ORDER BY serial LIMIT 1) oldest
WHERE greatest(oldest.at, f.published_at) < now() - interval '30 seconds'

-- A long transaction's changes are old when they commit, so the feed must have stood still as well.
SELECT greatest(oldest.at, f.published_at)
FROM entitled.change_feed f, (SELECT at FROM entitled.change_log WHERE cursor IS NULL ORDER BY serial LIMIT 1) oldest
WHERE greatest(oldest.at, f.published_at) < now() - interval '30 seconds'

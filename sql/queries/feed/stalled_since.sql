-- Returns since when the feed has been stalled, if it is. An old unpublished change is not enough, because a long
-- transaction's changes are already old when they commit. The feed counts as stalled only if, in addition, nothing has
-- been published for 30 seconds.
SELECT greatest(oldest.at, f.published_at)
FROM entitled.change_feed f, (SELECT at FROM entitled.change_log WHERE cursor IS NULL ORDER BY serial LIMIT 1) oldest
WHERE greatest(oldest.at, f.published_at) < now() - interval '30 seconds'

-- Marks a store that was down as up again. Returns true if the store had only asked for fewer calls (`throttled`), and
-- in that case lets the reduced rate of calls start to climb back. After a real outage, the statement instead requests
-- a retry of all the store's inbox rows and licenses that are backing off.
UPDATE entitled.stores s
SET down_since = NULL, probe_at = NULL, last_fault = NULL, denials_unconfirmed = false, throttled = false,
    rate_at = CASE WHEN s.throttled THEN now() ELSE s.rate_at END,
    retry_wanted_at = CASE WHEN s.throttled THEN s.retry_wanted_at ELSE now() END
FROM (SELECT throttled FROM entitled.stores WHERE store = $store AND down_since IS NOT NULL FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING before.throttled

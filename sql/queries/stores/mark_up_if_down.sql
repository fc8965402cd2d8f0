-- Marks a store as up again, and returns whether the store had only been throttling. After an outage, everything that
-- was backing off is retried. After a throttle, the rate begins to climb instead.
UPDATE entitled.stores s
SET down_since = NULL, probe_at = NULL, last_fault = NULL, denials_unconfirmed = false, throttled = false,
    rate_at = CASE WHEN s.throttled THEN now() ELSE s.rate_at END,
    retry_wanted_at = CASE WHEN s.throttled THEN s.retry_wanted_at ELSE now() END
FROM (SELECT throttled FROM entitled.stores WHERE store = $store AND down_since IS NOT NULL FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING before.throttled

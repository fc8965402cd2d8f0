-- A store that was throttled allows the calls that it took, over their time and the wait that followed. It then gets a
-- little less. Two of the calls were refused: the first, and its probe. Returns whether it was throttled.
UPDATE entitled.stores s
SET down_since = NULL, probe_at = NULL, last_fault = NULL, denials_unconfirmed = false, throttled = false,
    rate = CASE WHEN s.throttled THEN greatest(least(s.rate, 0.01), 0.9 * taken / (taken / s.rate + waited)) ELSE s.rate END,
    rate_at = CASE WHEN s.throttled THEN now() ELSE s.rate_at END, calls = CASE WHEN s.throttled THEN 1 ELSE s.calls END,
    retry_wanted_at = CASE WHEN s.throttled THEN s.retry_wanted_at ELSE now() END
FROM (
    SELECT throttled, greatest(1, calls - 2) AS taken, greatest(0, extract(epoch FROM now() - down_since)::float8) AS waited
    FROM entitled.stores WHERE store = $store AND down_since IS NOT NULL FOR NO KEY UPDATE
) before
WHERE s.store = $store
RETURNING before.throttled

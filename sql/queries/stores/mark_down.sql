-- Marks a store as down, and returns whether that changed the store's state. The pause before the next probe is as long
-- as the outage so far, within limits, and at least as long as the store asks. A throttle halves the rate only if calls
-- were not already held back, so that several refusals at once do not halve the rate several times.
UPDATE entitled.stores s
SET down_since = coalesce(s.down_since, now()), last_fault = $cause, denials_unconfirmed = $denials_unconfirmed,
    throttled = $throttled AND (s.down_since IS NULL OR s.throttled),
    rate = CASE WHEN before.slows_down THEN entitled.halved_rate(s, $calls_per_second) ELSE s.rate END,
    rate_at = CASE WHEN before.slows_down THEN now() ELSE s.rate_at END,
    rate_doubles_in = $rate_doubles_in,
    probe_at = now() + greatest(
        $retry_after, least($shortest_pause + greatest('0', now() - s.down_since), $longest_pause)
    )
FROM (
    SELECT *, $throttled AND NOT entitled.holds_calls(stores) AS slows_down
    FROM entitled.stores WHERE store = $store FOR NO KEY UPDATE
) before
WHERE s.store = $store
RETURNING before.down_since IS NULL
    OR (before.denials_unconfirmed, before.throttled) <> (s.denials_unconfirmed, s.throttled)

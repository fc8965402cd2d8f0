-- Marks a store as down, and schedules its next probe. Returns true if the store was up before, or was down for a
-- different kind of reason.
--
-- The pause before the probe is `shortest_pause` plus the length of the outage so far, up to `longest_pause`. If the
-- store has asked for a longer wait (`retry_after`), that wait is used.
--
-- If the store has asked for fewer calls (`throttled`), the rate of calls is halved, unless calls to the store are
-- already stopped. So if the store refuses several concurrent calls, only the first refusal halves the rate.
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

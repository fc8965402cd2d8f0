-- Each pause before a probe is as long as the outage so far, within limits. The store's own word stands in for the first.
UPDATE entitled.stores s
SET down_since = coalesce(s.down_since, now()), last_fault = $cause, denials_unconfirmed = $denials_unconfirmed, throttled = $throttled,
    rate = CASE WHEN $throttled THEN entitled.allowed_rate(s, $calls_per_second) ELSE s.rate END,
    rate_at = CASE WHEN $throttled THEN now() ELSE s.rate_at END,
    probe_at = now() + CASE
        WHEN s.down_since IS NULL AND $retry_after IS NOT NULL THEN $retry_after
        ELSE greatest($retry_after, least($shortest_pause + greatest('0', now() - s.down_since), $longest_pause))
    END
FROM (SELECT * FROM entitled.stores WHERE store = $store FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING before.down_since IS NULL OR (before.denials_unconfirmed, before.throttled) <> (s.denials_unconfirmed, s.throttled)

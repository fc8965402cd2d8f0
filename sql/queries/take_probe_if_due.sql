-- Moving `probe_at` on by $2 leases the probe to this instance; its result sets the real time.
WITH next AS (
    SELECT l.*
    FROM entitled.stores s
    CROSS JOIN LATERAL (
        (SELECT * FROM entitled.licenses WHERE store = $1 AND id > s.last_asked_license ORDER BY id LIMIT 1)
        UNION ALL
        (SELECT * FROM entitled.licenses WHERE store = $1 ORDER BY id LIMIT 1)
        LIMIT 1
    ) l
    WHERE s.store = $1
)
UPDATE entitled.stores s
SET probe_at = clock_timestamp() + $2, last_asked_license = l.id, breaker_version = breaker_version + 1
FROM next l
WHERE s.store = $1 AND s.probe_at <= clock_timestamp() AND s.paused_at IS NULL
RETURNING l.id, l.generation, l.license_key, l.client_domain, l.installation_id, l.license_id,
    l.subscription_id, l.valid, l.expires_at, l.doubtful_since, l.verified_at, l.settle_at

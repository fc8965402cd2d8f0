-- Moving `probe_at` on leases the probe to this instance; its result sets the real time. Broken keys must not keep
-- a healthy store down, so every other probe asks about the newest waiting event, and the rest leap through
-- the store's ids by the golden ratio. Three in four prefer a license whose last check found it valid. A store without licenses gives a line without one.
WITH due AS MATERIALIZED (
    SELECT last_asked_license AS last, probes, (extract(epoch FROM down_since)::numeric + 0.618034 * probes) % 1 AS leap,
        (SELECT min(id) FROM entitled.licenses WHERE store = $store) AS lowest,
        (SELECT max(id) FROM entitled.licenses WHERE store = $store) AS highest
    FROM entitled.stores WHERE store = $store AND probe_at <= clock_timestamp() AND paused_at IS NULL
), candidates AS (
    SELECT t.license, 0 AS preference, row_number() OVER () AS place FROM due, LATERAL (
        SELECT * FROM entitled.webhook_inbox
        WHERE due.probes % 2 = 0 AND status = 'pending' AND trusted_store_id = $store AND lane = 'single'
          AND target_kind IN ('own', 'license')
        ORDER BY next_attempt_at DESC LIMIT 10
    ) i, entitled.targets($store, i.target_kind, i.target_id, 0, 1) t
    UNION ALL
    SELECT l.id, 1, row_number() OVER () FROM due, LATERAL (
        VALUES (lowest + floor(leap * (highest - lowest + 1))::bigint), (0)
    ) AS lap (first), LATERAL (
        SELECT id FROM entitled.licenses WHERE store = $store AND id >= lap.first ORDER BY id LIMIT 100
    ) l
), chosen AS (
    SELECT l.* FROM due, candidates c JOIN entitled.licenses_to_check l ON l.id = c.license
    ORDER BY l.id = due.last, l.failing AND due.probes % 4 < 3, c.preference,
        l.valid IS NOT TRUE AND c.preference = 1 AND due.probes % 4 < 3, c.place
    LIMIT 1
)
UPDATE entitled.stores s
SET probe_at = clock_timestamp() + $lease, last_asked_license = coalesce(l.id, 0), breaker_version = breaker_version + 1
FROM due LEFT JOIN chosen l ON true
WHERE s.store = $store AND s.probe_at <= clock_timestamp()
RETURNING l.*

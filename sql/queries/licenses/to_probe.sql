-- sql/README.md explains the planner hints in this file.
-- Returns licenses to use as probes, best first. The best are those that a working store is most likely to recognize.
-- The search starts at a random license id. `suspect` is the license whose answer the probe is meant to verify, or NULL
-- if the probe is to find out whether a store that was down is back.
--
-- The ranks, from best to worst, are these. Rank 1 is an ordinary valid license. Rank 2 is a valid license whose checks
-- are failing, so that another failure would prove little. Rank 3 shares the suspect's subscription, and may have been
-- deleted along with the suspect. Rank 4 is not valid. Rank 5 is a pasted key that the store has never recognized.
WITH start AS MATERIALIZED (
    SELECT (lowest + random() * (highest - lowest))::bigint AS id
    FROM (
        SELECT (SELECT id FROM entitled.licenses WHERE store = $store ORDER BY id LIMIT 1) AS lowest,
            (SELECT id FROM entitled.licenses WHERE store = $store ORDER BY id DESC LIMIT 1) AS highest
    ) ids
), at_random AS MATERIALIZED (
    SELECT l.id, row_number() OVER () AS place FROM (
        SELECT l.id FROM start, generate_series(1, 5) AS wanted (rank),
            LATERAL (VALUES (start.id, 9e18::bigint), (0, start.id - 1)) AS lap (first, last),
            LATERAL (
                SELECT id FROM entitled.licenses_to_check
                WHERE store = $store AND id BETWEEN lap.first AND lap.last AND id IS DISTINCT FROM $suspect
                  AND wanted.rank = CASE
                      WHEN key_state = 'pasted' THEN 5
                      WHEN valid IS NOT TRUE THEN 4
                      WHEN subscription_id = $subscription THEN 3
                      WHEN last_error IS NOT NULL THEN 2
                      ELSE 1
                  END
                ORDER BY id LIMIT $limit
            ) l
        LIMIT $limit
    ) l
), candidates AS (
    SELECT id, place FROM at_random
    UNION ALL
    -- If the store is down, also try the license of the newest urgent inbox row, and the newest license that has never
    -- been checked. At a store with many broken keys, the random probes may all fail. The store would then stay marked
    -- as down, although it could answer for a new customer or a newly imported license.
    SELECT t.license, 1.1 FROM (
        SELECT * FROM entitled.webhook_inbox
        WHERE $suspect IS NULL AND status = 'pending' AND trusted_store_id = $store AND NOT background
        ORDER BY deadline DESC LIMIT 1
    ) newest, entitled.targets($store, target_kind, target_id, 0, 1) t
    UNION ALL
    (SELECT license, 1.2 FROM entitled.access
     WHERE $suspect IS NULL AND store = $store AND valid IS NOT TRUE AND verified_at IS NULL AND last_error IS NULL
     ORDER BY license DESC LIMIT 1)
    UNION ALL
    SELECT $last_found, 1.3 WHERE $last_found IS DISTINCT FROM $suspect
    UNION ALL
    SELECT $suspect, $limit + 1 WHERE NOT EXISTS (SELECT FROM at_random)
)
SELECT l.* FROM (SELECT id, min(place) AS place FROM candidates GROUP BY id) c,
    LATERAL (SELECT * FROM entitled.licenses_to_check WHERE id = c.id OFFSET 0) l
ORDER BY c.place LIMIT $limit

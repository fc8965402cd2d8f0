-- Skips from store to store through the index, so the cost follows neither backlog nor idle stores.
WITH RECURSIVE waiting (store) AS (
    (SELECT trusted_store_id FROM entitled.webhook_inbox WHERE status = 'pending' ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT trusted_store_id FROM entitled.webhook_inbox
            WHERE status = 'pending' AND trusted_store_id > waiting.store ORDER BY 1 LIMIT 1)
    FROM waiting WHERE store IS NOT NULL
)
-- The second's margin is for rows that have their time but are not committed yet.
SELECT store, false AS probe, oldest - interval '1 second' AS low_water
FROM waiting, LATERAL (
    SELECT min((SELECT min(next_attempt_at) FROM entitled.webhook_inbox i
                WHERE status = 'pending' AND trusted_store_id = waiting.store
                  AND i.background = lane.background AND i.bulk = lane.bulk)) AS oldest
    FROM (VALUES (false, false), (false, true), (true, false)) AS lane (background, bulk)
    WHERE (SELECT paused_at IS NULL AND down_since IS NULL FROM entitled.stores s WHERE s.store = waiting.store)
) lanes
WHERE oldest <= statement_timestamp()
UNION ALL
SELECT store, true, now() FROM entitled.stores WHERE probe_at <= statement_timestamp() AND paused_at IS NULL

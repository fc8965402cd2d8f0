-- Skips from store to store through the index, so the cost follows neither backlog nor idle stores.
WITH RECURSIVE waiting (store) AS (
    (SELECT trusted_store_id FROM entitled.webhook_inbox WHERE status = 'pending' ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT trusted_store_id FROM entitled.webhook_inbox
            WHERE status = 'pending' AND trusted_store_id > waiting.store ORDER BY 1 LIMIT 1)
    FROM waiting WHERE store IS NOT NULL
)
SELECT store, false AS probe
FROM waiting
WHERE (SELECT paused_at IS NULL AND down_since IS NULL FROM entitled.stores s WHERE s.store = waiting.store)
  AND EXISTS (
    SELECT FROM (VALUES (false, false), (false, true), (true, false)) AS lane (background, bulk)
    WHERE (SELECT min(next_attempt_at) FROM entitled.webhook_inbox i
           WHERE status = 'pending' AND trusted_store_id = waiting.store
             AND i.background = lane.background AND i.bulk = lane.bulk)
          <= statement_timestamp()
  )
UNION ALL
SELECT store, true FROM entitled.stores WHERE probe_at <= statement_timestamp() AND paused_at IS NULL

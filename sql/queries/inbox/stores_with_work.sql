-- Skips from store to store through the index, so the cost follows neither backlog nor idle stores.
WITH RECURSIVE waiting (store) AS (
    (SELECT trusted_store_id FROM entitled.webhook_inbox WHERE status = 'pending' ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT trusted_store_id FROM entitled.webhook_inbox
            WHERE status = 'pending' AND trusted_store_id > waiting.store ORDER BY 1 LIMIT 1)
    FROM waiting WHERE store IS NOT NULL
)
SELECT store, turn.lane, oldest.at AS due_since, statement_timestamp() AS now
FROM waiting, unnest($lanes) AS turn (lane), LATERAL (
    SELECT next_attempt_at AS at FROM entitled.webhook_inbox i
    WHERE status = 'pending' AND trusted_store_id = waiting.store AND i.lane = turn.lane
      AND next_attempt_at <= statement_timestamp()
      AND (SELECT paused_at IS NULL AND down_since IS NULL FROM entitled.stores s WHERE s.store = waiting.store)
    ORDER BY next_attempt_at LIMIT 1
) oldest
UNION ALL
-- No lane stands for a probe.
SELECT store, NULL, probe_at, statement_timestamp() FROM entitled.stores
WHERE probe_at <= statement_timestamp() AND paused_at IS NULL

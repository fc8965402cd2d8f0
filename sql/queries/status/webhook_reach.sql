-- Measures how well webhooks reach each store's licenses.
missed AS (
    -- Counts the changes that a check found without a webhook. A change is left out if it may have happened before the
    -- store's latest webhook or within ten minutes after, because webhooks were still arriving then.
    SELECT store, count(*) AS webhooks_missed FROM entitled.access JOIN entitled.stores s USING (store)
    WHERE missed_since IS NOT NULL AND (missed_since < s.last_webhook_at + interval '10 minutes') IS NOT TRUE GROUP BY 1
), without_ids AS (
    SELECT store, count(*) AS unreachable FROM entitled.licenses
    WHERE license_id IS NULL AND subscription_id IS NULL GROUP BY 1
), rounds AS (
    -- Estimates the calls in a round of checks for unmapped events, as the larger of two numbers: the licenses without
    -- any id, and the calls of the latest round. That round also covered licenses that lack only one kind of id, and a
    -- monitor's role cannot count those licenses directly.
    SELECT store, max(calls) AS round_calls FROM (
        SELECT store, unreachable FROM without_ids
        UNION ALL
        SELECT store, round_calls FROM entitled.unmapped_events WHERE round_began_at > now() - $sweep_interval
    ) sizes (store, calls)
    WHERE calls > 0 GROUP BY 1
)

-- Counts, for each store, the webhooks that seem to have been lost, the licenses that no webhook can name because they
-- have no store ids, and the calls needed to check such licenses.
missed AS (
    -- Counts the licenses in which a sweep or an expiry check was the first to find a renewal or a denial (see
    -- `missed_a_webhook` in `judge_verdicts`). The change happened some time after `missed_since`. It counts only if
    -- `missed_since` is at least ten minutes after the store's latest webhook, or no webhook has ever arrived. An
    -- earlier change does not show that webhooks have stopped arriving.
    SELECT store, count(*) AS webhooks_missed FROM entitled.access JOIN entitled.stores s USING (store)
    WHERE missed_since IS NOT NULL AND (missed_since < s.last_webhook_at + interval '10 minutes') IS NOT TRUE GROUP BY 1
), without_ids AS (
    SELECT store, count(*) AS unreachable FROM entitled.licenses
    WHERE license_id IS NULL AND subscription_id IS NULL GROUP BY 1
), rounds AS (
    -- When a webhook matches no license, all licenses that lack a confirmed id are checked in one pass, called a round.
    -- This estimates the calls in a round as the larger of two numbers: the licenses without any id, and the calls of
    -- the latest round. The second number also covers licenses that lack only one of the two ids. The database role of
    -- a monitoring tool has no right to count those licenses directly.
    SELECT store, max(calls) AS round_calls FROM (
        SELECT store, unreachable FROM without_ids
        UNION ALL
        SELECT store, round_calls FROM entitled.unmapped_events WHERE round_began_at > now() - $sweep_interval
    ) sizes (store, calls)
    WHERE calls > 0 GROUP BY 1
)

-- Queues checks to find the licenses that unmapped events were about. An unmapped event is a webhook that matched no
-- license. It may be about any license that lacks a confirmed id of the kind that the webhook names (`license_id` or
-- `subscription_id`), so all these licenses are checked in one pass, called a round.
--
-- One round covers all of a store's waiting unmapped events. It skips a license whose verdict is at least `settle`
-- newer than the latest of these events. Each run of this statement queues one page of one round that is due, and
-- returns that round's store.
WITH round AS MATERIALIZED (
    SELECT store, after,
        license_event_at + $settle AS licenses_settled_at, subscription_event_at + $settle AS subscriptions_settled_at,
        CASE WHEN after = 0 THEN now() ELSE round_began_at END AS began_at,
        CASE WHEN after = 0 THEN 0 ELSE round_calls END AS earlier_calls
    FROM entitled.unmapped_events WHERE due_at <= now() ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
), page AS MATERIALIZED (
    SELECT lacking.id, max(lacking.settled_at) AS settled_at
    FROM round r, LATERAL (
        (SELECT id, r.licenses_settled_at FROM entitled.licenses
         WHERE r.licenses_settled_at IS NOT NULL AND store = r.store AND id > r.after AND NOT license_id_confirmed
         ORDER BY id LIMIT $limit)
        UNION ALL
        (SELECT id, r.subscriptions_settled_at FROM entitled.licenses
         WHERE r.subscriptions_settled_at IS NOT NULL AND store = r.store AND id > r.after
           AND NOT subscription_id_confirmed AND has_subscription IS NOT FALSE
         ORDER BY id LIMIT $limit)
    ) lacking (id, settled_at)
    GROUP BY lacking.id ORDER BY lacking.id LIMIT $limit
), to_check AS MATERIALIZED (
    SELECT id FROM page WHERE (SELECT verified_at >= settled_at FROM entitled.access WHERE license = id) IS NOT TRUE
), progress AS (
    SELECT r.*, r.earlier_calls + (SELECT count(*) FROM to_check) AS calls,
        (SELECT max(id) FROM page HAVING count(*) = $limit) AS more_after,
        greatest(r.licenses_settled_at, r.subscriptions_settled_at) AS settled_at
    FROM round r
)
UPDATE entitled.unmapped_events u
SET after = coalesce(p.more_after, 0), round_began_at = p.began_at, round_calls = p.calls, rests_until = rest.ends_at,
    due_at = CASE
        WHEN p.more_after IS NOT NULL THEN now()
        -- WordPress may save a change after sending its webhook, and is allowed `settle` to do so. If this round began
        -- before the latest event was `settle` old, the round may have read old data, so another round is scheduled.
        WHEN p.settled_at > p.began_at THEN greatest(p.settled_at, rest.ends_at)
    END
FROM progress p, LATERAL (SELECT p.began_at + entitled.rest_after_round(p.calls, $sweep_interval)) rest (ends_at)
WHERE u.store = p.store
RETURNING u.store, (
    SELECT count(*) FROM entitled.enqueue(ARRAY(SELECT id FROM to_check), 'sweep', in_background => true)
)

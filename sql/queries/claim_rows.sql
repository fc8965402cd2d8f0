-- $1 store, $2 urgent rows, $3 background rows, $4 token, $5 lease, $6 licenses a turn, $7 settle.
-- $8 is the low water: under an old transaction, the index below it is full of dead rows.
-- Returns a line for each license in a claimed row's turn, or one line without a license.
-- The CTE is materialized because a LIMIT subquery in an UPDATE may be run more than once.
WITH due AS MATERIALIZED (
    SELECT picked.id
    FROM entitled.stores s
    CROSS JOIN (VALUES (false, $2), (true, $3)) AS lane (background, room)
    CROSS JOIN LATERAL (
        SELECT oldest.id
        FROM unnest(CASE WHEN lane.background THEN '{false}' ELSE '{false,true}'::boolean[] END) AS turn (bulk),
            LATERAL (SELECT id FROM entitled.webhook_inbox i
                     WHERE status = 'pending' AND trusted_store_id = $1 AND i.background = lane.background
                       AND i.bulk = turn.bulk AND next_attempt_at BETWEEN $8 AND statement_timestamp()
                     ORDER BY next_attempt_at LIMIT lane.room FOR UPDATE SKIP LOCKED) oldest
        LIMIT lane.room
    ) picked
    WHERE s.store = $1 AND s.paused_at IS NULL AND s.down_since IS NULL
), claimed AS (
    UPDATE entitled.webhook_inbox i
    SET status = 'processing', lease_token = $4, lease_expires_at = clock_timestamp() + $5
    WHERE id = ANY (ARRAY(SELECT id FROM due))
    RETURNING id, source, background, bulk, attempts, created_at, next_attempt_at,
        target_kind, target_id, fan_out_after, fan_out_fault,
        CASE WHEN event_type = 'license.renewed' THEN payload #> '{data,subscription_id}' END AS renewed_subscription,
        -- Only a subscription's last event goes round its licenses for the sake of their settles.
        target_kind = 'subscription' AND NOT EXISTS (
            SELECT FROM entitled.webhook_inbox later
            WHERE (later.target_id, later.target_kind, later.trusted_store_id) = (i.target_id, 'subscription', $1)
              AND later.processed_at IS NULL AND later.created_at > i.created_at
        ) AS last_of_subscription
)
SELECT c.id AS inbox_id, c.source, c.background, c.attempts, c.created_at,
    c.fan_out_after, c.fan_out_fault, c.renewed_subscription,
    c.target_kind = 'subscription' IS TRUE AS fans_out,
    l.id IS NOT NULL OR c.target_kind = 'subscription' IS TRUE
        AND EXISTS (SELECT FROM entitled.licenses WHERE subscription_id = c.target_id AND store = $1 OFFSET 0) AS mapped,
    l.id, l.generation, l.license_key, l.client_domain, l.installation_id, l.license_id, l.subscription_id,
    l.valid, l.expires_at, l.doubtful_since, l.verified_at, l.settle_at
FROM claimed c
LEFT JOIN LATERAL (
    SELECT * FROM entitled.licenses WHERE c.target_kind = 'own' AND id = c.target_id
    UNION ALL
    SELECT * FROM entitled.licenses WHERE c.target_kind = 'license' AND license_id = c.target_id AND store = $1
    UNION ALL
    -- A range, not an equality, so that only the subscription index can give this order.
    (SELECT * FROM entitled.licenses
     WHERE c.target_kind = 'subscription'
       AND (subscription_id, store, id) > (c.target_id, $1, c.fan_out_after)
       AND subscription_id <= c.target_id AND store = $1
       AND ((verified_at > c.created_at) IS NOT TRUE
            OR c.last_of_subscription AND greatest(verified_at, settle_at) < c.created_at + $7)
     ORDER BY subscription_id, store, id
     LIMIT $6)
) l ON true
ORDER BY c.bulk, c.next_attempt_at, c.id, l.id

-- Leases the oldest due rows of each group of lanes, lane by lane in the order given. Under an old
-- transaction, the index below `low_water` is full of dead rows.
CREATE OR REPLACE FUNCTION entitled.claim_rows(
    of_store text, urgent_lanes text[], urgent_room bigint, background_lanes text[], background_room bigint,
    token uuid, lease interval, low_water timestamptz
) RETURNS SETOF entitled.webhook_inbox
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    -- Materialized, because a LIMIT subquery in an UPDATE may be run more than once.
    WITH due AS MATERIALIZED (
        SELECT picked.id
        FROM entitled.stores s
        CROSS JOIN (VALUES (urgent_lanes, urgent_room), (background_lanes, background_room)) AS wanted (lanes, room)
        CROSS JOIN LATERAL (
            SELECT oldest.id FROM unnest(wanted.lanes) AS turn (lane), LATERAL (
                SELECT id FROM entitled.webhook_inbox i
                WHERE status = 'pending' AND trusted_store_id = of_store AND i.lane = turn.lane
                  AND next_attempt_at BETWEEN low_water AND statement_timestamp()
                ORDER BY next_attempt_at LIMIT wanted.room FOR UPDATE SKIP LOCKED
            ) oldest
            LIMIT wanted.room
        ) picked
        WHERE s.store = of_store AND s.paused_at IS NULL AND s.down_since IS NULL
    )
    UPDATE entitled.webhook_inbox
    SET status = 'processing', lease_token = token, lease_expires_at = clock_timestamp() + lease
    WHERE id = ANY (ARRAY(SELECT id FROM due))
    RETURNING *;
END
$$;

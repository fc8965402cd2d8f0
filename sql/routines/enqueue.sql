-- Makes the inbox rows of the daemon's own checks, in the order given, and returns them. A license that has
-- an unsatisfied row gets no further sweep or settle, and that row never moves back.
CREATE OR REPLACE FUNCTION entitled.enqueue(asks entitled.ask[]) RETURNS SETOF entitled.webhook_inbox
LANGUAGE plpgsql STRICT SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    WITH asked AS MATERIALIZED (
        SELECT a.*, (
            SELECT o.inbox_id FROM entitled.owed o
            WHERE a.kind = 'own' AND (a.urgent_lane IS NULL OR a.source = 'settle' AND NOT o.background)
              AND o.license = a.target AND o.through = 'own' AND o.status <> 'failed' AND o.source <> 'replacement'
            LIMIT 1
        ) AS waiting
        FROM unnest(asks) WITH ORDINALITY a
    ), hastened AS (
        UPDATE entitled.webhook_inbox i SET next_attempt_at = a.not_before
        -- `|| ''` keeps it from scanning every pending row, which looks free after an analysis that saw none.
        FROM asked a WHERE i.id = a.waiting AND i.status || '' = 'pending' AND i.next_attempt_at > a.not_before
    )
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, background, bulk, lane,
        target_kind, target_id, forced, prompted_by, created_at, next_attempt_at, attempts)
    SELECT store, CASE WHEN kind IN ('own', 'subscription') THEN source ELSE 'pass' END, source,
        urgent_lane IS NULL, urgent_lane IS NOT DISTINCT FROM 'bulk',
        coalesce(urgent_lane, (
            SELECT CASE
                WHEN valid IS FALSE AND doubtful_since < now() - interval '1 day' THEN 'long_denied'
                WHEN valid IS NOT TRUE THEN 'other'
            END
            FROM entitled.access WHERE a.kind = 'own' AND license = a.target
        ), 'valid'),
        kind, target, forced, prompted_by,
        coalesce(since, clock_timestamp()), coalesce(not_before, clock_timestamp()), attempts
    FROM (SELECT * FROM asked WHERE waiting IS NULL ORDER BY ordinality) a
    RETURNING *;
END
$$;

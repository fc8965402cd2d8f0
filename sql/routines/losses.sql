-- For each store with an alarm or with enough recent losses for one: the licenses that have lost access or all their
-- entitlements, and are not back. Once raised, an alarm stays `open` until verdicts have brought back all but one in
-- twenty, since some losses are real. It is silent while overrides cover as many.
CREATE OR REPLACE FUNCTION entitled.losses(share float8)
RETURNS TABLE (store text, alarm boolean, raised boolean, open boolean, since timestamptz, count bigint, store_status text)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    WITH lost AS (
        SELECT a.store, count(*) FILTER (WHERE (override_until > now()) IS NOT TRUE), count(*) AS with_overridden, min(lost_at) AS since, mode() WITHIN GROUP (ORDER BY store_status) AS store_status
        FROM entitled.access a JOIN entitled.stores s USING (store)
        WHERE lost_at >= (SELECT least(now() - interval '1 hour', min(losing_since)) FROM entitled.stores)
          AND lost_at >= coalesce(s.losing_since, greatest(now() - interval '1 hour', CASE WHEN s.losses_after <= now() THEN s.losses_after END))
                  GROUP BY 1
    )
    SELECT s.store COLLATE "default",
        CASE
            WHEN share IS NULL OR lost.count IS NULL THEN false
            WHEN s.losing_since IS NOT NULL THEN 20 * lost.count > s.most_lost
            -- Counts no further than it takes to know.
            ELSE lost.count > share * (lost.count + (
                SELECT count(*) FROM (
                    SELECT FROM entitled.access a
                    WHERE a.store = s.store AND valid AND lost_at IS NULL AND verified_at > now() - interval '1 hour'
                    LIMIT lost.count / share
                ) kept
            ))
        END,
        s.losing_since IS NOT NULL, (s.losing_since IS NOT NULL AND share IS NOT NULL AND 20 * with_overridden > s.most_lost) IS TRUE,
        coalesce(s.losing_since, lost.since), coalesce(lost.count, 0), lost.store_status
    FROM entitled.stores s LEFT JOIN lost USING (store)
    WHERE s.losing_since IS NOT NULL OR lost.count >= 20
$$;

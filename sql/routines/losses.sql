-- For each store with an alarm or with recent losses: the customers that have lost access or all their entitlements, and
-- are not back. A customer is an account, or a license without one. Once raised, an alarm stays `open` until verdicts have
-- brought back all but one in twenty, since some losses are real. It is silent while overrides cover as many.
-- It runs as its owner, since a monitor's role may not read accounts.
CREATE OR REPLACE FUNCTION entitled.losses(share float8)
RETURNS TABLE (store text, alarm boolean, raised boolean, open boolean, since timestamptz, count bigint, licenses bigint, store_status text)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH lost_licenses AS MATERIALIZED (
        SELECT a.store, license, l.account, lost_at, store_status, (override_until > now()) IS TRUE AS overridden
        FROM entitled.access a JOIN entitled.stores s USING (store), LATERAL (SELECT account FROM entitled.licenses WHERE id = license OFFSET 0) l
        WHERE share IS NOT NULL AND lost_at >= (SELECT least(now() - interval '1 day', min(losing_since)) FROM entitled.stores)
          AND lost_at >= coalesce(s.losing_since, greatest(now() - interval '1 day', CASE WHEN s.losses_after <= now() THEN s.losses_after END))
    ), customers AS (
        SELECT store, count(*) FILTER (WHERE NOT overridden), count(*) AS with_overridden
        FROM (
            SELECT store, account, bool_or(overridden) AS overridden FROM lost_licenses
            GROUP BY store, account, CASE WHEN account IS NULL THEN license END
        ) c
        -- One that has another license has only changed its plan.
        WHERE NOT EXISTS (
            SELECT FROM entitled.licenses l JOIN entitled.access ON license = id
            WHERE l.account = c.account AND l.store = c.store AND valid AND lost_at IS NULL OFFSET 0
        )
        GROUP BY 1
    ), lost AS (
        SELECT store, count(*) FILTER (WHERE NOT overridden AND NOT entitled.is_former_plan(license)) AS licenses,
            min(lost_at) AS since, mode() WITHIN GROUP (ORDER BY store_status) AS store_status
        FROM lost_licenses GROUP BY 1
    )
    SELECT s.store COLLATE "default",
        CASE
            WHEN c.count IS NULL THEN false
            WHEN s.losing_since IS NOT NULL THEN 20 * c.count > s.most_lost
            -- Counts those who have kept their access no further than it takes to know.
            ELSE (
                SELECT c.count >= 2 AND count(*) = 0 OR c.count >= 5 AND c.count > share * (c.count + count(*)) FROM (
                    SELECT FROM entitled.licenses l
                    WHERE l.store = s.store AND (SELECT valid AND lost_at IS NULL FROM entitled.access WHERE license = l.id) AND NOT EXISTS (
                        SELECT FROM entitled.licenses earlier JOIN entitled.access ON license = earlier.id
                        WHERE earlier.account = l.account AND earlier.id < l.id AND earlier.store = l.store AND valid AND lost_at IS NULL OFFSET 0
                    )
                    LIMIT c.count / share
                ) kept
            )
        END,
        s.losing_since IS NOT NULL, (s.losing_since IS NOT NULL AND 20 * with_overridden > s.most_lost) IS TRUE,
        coalesce(s.losing_since, lost.since), coalesce(c.count, 0), coalesce(lost.licenses, 0), lost.store_status
    FROM entitled.stores s LEFT JOIN customers c USING (store) LEFT JOIN lost USING (store)
    WHERE s.losing_since IS NOT NULL OR c.count >= 2
$$;

GRANT EXECUTE ON FUNCTION entitled.losses TO PUBLIC;

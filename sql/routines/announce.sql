-- Adds a change to the feed for each given license whose state differs from the state that the feed last reported,
-- which is kept in `announced`. Returns the new changes. The caller must hold the licenses' locks, so that each
-- license's changes are logged in order. The function is VOLATILE so that it sees what the calling statement has
-- written. sql/README.md explains the planner hints.
CREATE OR REPLACE FUNCTION entitled.announce(ids bigint[], causes text[]) RETURNS SETOF entitled.change_log
LANGUAGE plpgsql VOLATILE STRICT
SET timezone = 'UTC' SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    WITH compared AS MATERIALIZED (
        SELECT s.id, s.store, s.license_id, s.subscription_id, s.account, asked.cause, last.state AS before,
            jsonb_build_object(
                'entitled', s.entitled OR lapse.in_gap,
                'reason', CASE WHEN s.reason = 'grace' OR lapse.in_gap THEN 'valid' ELSE s.reason END,
                'store_status', s.store_status,
                'expires_at', s.expires_at,
                'entitlements', s.entitlements,
                'product', s.product,
                'account', s.account
            ) AS after
        FROM unnest(ids, causes) AS asked (id, cause),
            LATERAL (SELECT * FROM entitled.license_states WHERE id = asked.id OFFSET 0) s,
            LATERAL (
                SELECT coalesce(
                    (SELECT state FROM entitled.announced WHERE license = s.id), entitled.unverified_state(s.account)
                ) OFFSET 0
            ) last (state),
            -- Do not log that a license's grace has run out during a gap, because the next instance to start gives that
            -- grace back. The case arises when a command changes a license while no instance runs.
            LATERAL (
                SELECT (
                    s.reason = 'grace_expired' AND last.state ->> 'reason' <> 'grace_expired'
                    AND s.grace_ends_at > (SELECT entitled.gap_began_at())
                ) IS TRUE
            ) lapse (in_gap)
    ), logged AS (
        INSERT INTO entitled.change_log (id, store, license_id, subscription_id, account, cause, before, after)
        SELECT id, store, license_id, subscription_id, told.account, cause, before, told.after
        -- A license that moves to another account gets two changes. The first has the same `before` and `after`, and
        -- only tells the old account that the license is leaving. The second is for the new account.
        FROM compared c, LATERAL (VALUES (true, c.before ->> 'account', c.before), (false, c.account, c.after))
            AS told (leaving, account, after)
        WHERE CASE WHEN leaving THEN told.account <> c.account ELSE before <> c.after END
        RETURNING *
    ), remembered AS (
        INSERT INTO entitled.announced SELECT id, after FROM logged WHERE before <> after
        ON CONFLICT (license) DO UPDATE SET state = excluded.state
    )
    SELECT * FROM logged;
END
$$;

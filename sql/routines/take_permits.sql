-- sql/README.md explains the planner hints in this file.

-- Returns whether ordinary calls to a store must wait, because the store is down or has asked for fewer calls.
-- `down_since` is also set for a store that answers "unknown key" for every license (`denials_unconfirmed`). That store
-- is still answering, so calls to it do not wait.
CREATE OR REPLACE FUNCTION entitled.holds_calls(s entitled.stores) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT s.down_since IS NOT NULL AND NOT s.denials_unconfirmed
$$;

-- Returns how many calls per second may be made to a store now. After the store has asked for fewer calls, the rate
-- stays at the lowered `s.rate` while `s.throttled` is set. Then the rate climbs back towards `calls_per_second`, ever
-- faster: it has doubled after `rate_doubles_in`, and is sixteen times as high after twice that time. The slow start
-- keeps the rate low for a while in case the store's limit is permanent. The fast end restores the full rate soon if
-- the limit was temporary.
CREATE OR REPLACE FUNCTION entitled.allowed_rate(s entitled.stores, calls_per_second float8) RETURNS float8
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT least(calls_per_second, s.rate * 2 ^ CASE WHEN s.throttled THEN 0 ELSE least(
        50, (greatest(0, extract(epoch FROM now() - s.rate_at)) / extract(epoch FROM s.rate_doubles_in))::float8 ^ 2
    ) END)
$$;

GRANT EXECUTE ON FUNCTION entitled.allowed_rate TO PUBLIC;

-- Returns the rate to use after a store has asked for fewer calls, which is half the current rate. The result is never
-- below four calls a minute, so that a new customer still gets a verdict while they wait.
CREATE OR REPLACE FUNCTION entitled.halved_rate(s entitled.stores, calls_per_second float8) RETURNS float8
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT greatest(entitled.allowed_rate(s, calls_per_second) / 2, 4 / 60::float8)
$$;

-- Takes up to `requested` permits from a store's token bucket, which all instances share. Each permit allows one call
-- to the store. The returned time `at` is recorded as the start of every call that uses one of these permits.
CREATE OR REPLACE FUNCTION entitled.take_permits(
    of_store text, requested float8, calls_per_second float8, burst float8,
    despite_outage boolean, despite_pause boolean
) RETURNS TABLE (
    granted integer, at timestamptz, paused boolean, down boolean, finds_no_license boolean, distrusted boolean,
    slowed boolean, next_in_seconds float8
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH locked AS MATERIALIZED (
        SELECT *, entitled.allowed_rate(stores, calls_per_second) AS allowed, entitled.holds_calls(stores) AS down
        FROM entitled.stores WHERE store = of_store FOR NO KEY UPDATE
    ), timed AS MATERIALIZED (
        SELECT *, clock_timestamp() AS now, paused_at IS NOT NULL AS paused FROM locked
    ), bucket AS (
        -- While the rate is lowered because the store has asked for fewer calls, the bucket holds at most 1.5 permits,
        -- so calls cannot come in a burst.
        SELECT *, least(
            CASE WHEN allowed < calls_per_second THEN 1.5 END, burst,
            budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * allowed
        ) AS available
        FROM timed
    ), decided AS (
        SELECT *, CASE
            WHEN paused AND NOT despite_pause OR down AND NOT despite_outage THEN 0
            ELSE least(requested, floor(available))
        END AS granted
        FROM bucket
    )
    UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now
    FROM decided d WHERE s.store = of_store
    RETURNING d.granted::integer, d.now, d.paused, d.down, d.denials_unconfirmed, (d.distrusted_until > d.now) IS TRUE,
        d.allowed < calls_per_second, greatest(0, 1 - s.budget) / d.allowed;
END
$$;

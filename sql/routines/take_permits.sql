-- The calls a second that a store gets. After it has asked for fewer, they creep back up, slowly at first: twice as
-- many after half an hour, and sixteen times after an hour, so that one stray refusal is soon forgotten.
CREATE OR REPLACE FUNCTION entitled.allowed_rate(s entitled.stores, calls_per_second float8) RETURNS float8
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT least(calls_per_second, s.rate * 2 ^ least(50, greatest(0, extract(epoch FROM now() - s.rate_at)::float8 / 1800) ^ 2))
$$;

GRANT EXECUTE ON FUNCTION entitled.allowed_rate TO PUBLIC;

-- The fleet's token bucket. `at` is when a call that is made on one of these permits counts as begun.
CREATE OR REPLACE FUNCTION entitled.take_permits(
    of_store text, requested float8, calls_per_second float8, burst float8, despite_outage boolean, despite_pause boolean
) RETURNS TABLE (granted integer, at timestamptz, paused boolean, down boolean, distrusted boolean, next_in_seconds float8)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH locked AS MATERIALIZED (
        SELECT *, entitled.allowed_rate(stores, calls_per_second) AS allowed FROM entitled.stores WHERE store = of_store FOR NO KEY UPDATE
    ), timed AS MATERIALIZED (
        SELECT *, clock_timestamp() AS now, paused_at IS NOT NULL AS paused, down_since IS NOT NULL AS down FROM locked
    ), bucket AS (
        SELECT *, least(CASE WHEN allowed < calls_per_second THEN 1.5 ELSE burst END, burst,
            budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * allowed) AS available
        FROM timed
    ), decided AS (
        SELECT *, CASE WHEN paused AND NOT despite_pause OR down AND NOT despite_outage THEN 0 ELSE least(requested, floor(available)) END AS granted
        FROM bucket
    )
    UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now, calls = s.calls + CASE WHEN d.down THEN 0 ELSE d.granted END
    FROM decided d WHERE s.store = of_store
    RETURNING d.granted::integer, d.now, d.paused, d.down, (d.distrusted_until > d.now) IS TRUE,
        greatest(0, 1 - s.budget) / d.allowed;
END
$$;

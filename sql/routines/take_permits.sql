-- The fleet's token bucket. `at` is when a call that is made on one of these permits counts as begun.
CREATE OR REPLACE FUNCTION entitled.take_permits(
    of_store text, wanted float8, calls_per_second float8, burst float8, despite_outage boolean, despite_pause boolean
) RETURNS TABLE (granted integer, at timestamptz, paused boolean, down boolean, distrusted boolean, next_in_seconds float8)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH locked AS MATERIALIZED (
        SELECT * FROM entitled.stores WHERE store = of_store FOR NO KEY UPDATE
    ), timed AS MATERIALIZED (
        SELECT *, clock_timestamp() AS now, paused_at IS NOT NULL AS paused, down_since IS NOT NULL AS down FROM locked
    ), bucket AS (
        SELECT *, least(burst, budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * calls_per_second) AS available
        FROM timed
    ), decided AS (
        SELECT *, CASE WHEN paused AND NOT despite_pause OR down AND NOT despite_outage THEN 0 ELSE least(wanted, floor(available)) END AS granted
        FROM bucket
    )
    UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now
    FROM decided d WHERE s.store = of_store
    RETURNING d.granted::integer, d.now, d.paused, d.down, (d.distrusted_until > d.now) IS TRUE,
        greatest(0, 1 - s.budget) / calls_per_second;
END
$$;

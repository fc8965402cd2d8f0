-- The fleet's token bucket. A budget from the future starts to refill now.
CREATE OR REPLACE FUNCTION entitled.take_permits(
    of_store text, wanted float8, calls_per_second float8, burst float8, for_probe boolean
) RETURNS TABLE (granted integer, at timestamptz, held boolean, next_in_seconds float8, troubled boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH locked AS MATERIALIZED (
        SELECT * FROM entitled.stores WHERE store = of_store FOR NO KEY UPDATE
    ), timed AS MATERIALIZED (
        SELECT *, clock_timestamp() AS now, (paused_at IS NOT NULL OR down_since IS NOT NULL) AND NOT for_probe AS held
        FROM locked
    ), bucket AS (
        SELECT *, least(burst, budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * calls_per_second) AS available
        FROM timed
    ), decided AS (
        SELECT *, CASE WHEN held THEN 0 ELSE least(wanted, floor(available)) END AS granted FROM bucket
    ), taken AS (
        UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now
        FROM decided d WHERE s.store = of_store AND (d.granted > 0 OR d.budget_at > d.now)
    )
    SELECT granted::integer, now AS at, held,
        greatest(0, 1 - (available - granted)) / calls_per_second AS next_in_seconds,
        faults > 0 OR down_since IS NOT NULL OR denials_unconfirmed AS troubled
    FROM decided;
END
$$;

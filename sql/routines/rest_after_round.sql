-- Returns the least time from the start of one round of checks to the start of the next, if the first round made
-- `calls` calls. A round checks a store's licenses that lack a confirmed id, after a webhook that matched no license.
-- The wait limits rounds to 4,000 calls in each `sweep_interval`. After a round of more than 4,000 calls, the wait is
-- capped at one `sweep_interval`, because the sweep would check those licenses that often anyway.
CREATE OR REPLACE FUNCTION entitled.rest_after_round(calls bigint, sweep_interval interval) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT sweep_interval * least(1, calls / 4000::float8)
$$;

-- Everyone may call this function, because `entitled status` uses it and must work for a read-only database role.
GRANT EXECUTE ON FUNCTION entitled.rest_after_round TO PUBLIC;

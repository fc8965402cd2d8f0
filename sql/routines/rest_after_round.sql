-- Returns how long to wait between the start of a round of checks for unmapped events and the next round, if the round
-- made `calls` calls. The wait limits such rounds to 4,000 calls in one `sweep_interval`. After a round of more than
-- 4,000 calls, the wait is one interval, and the round takes the place of its licenses' sweeps.
CREATE OR REPLACE FUNCTION entitled.rest_after_round(calls bigint, sweep_interval interval) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT sweep_interval * least(1, calls / 4000::float8)
$$;

-- `status` calls this function, and any role that may read the tables must be able to run `status`.
GRANT EXECUTE ON FUNCTION entitled.rest_after_round TO PUBLIC;

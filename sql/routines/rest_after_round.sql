-- The daily budget of unmapped events. After a round of `calls`, the next round waits so long that rounds make 4,000
-- calls in one `sweep_interval`. A larger round waits for one interval, and takes the place of its licenses' sweeps.
CREATE OR REPLACE FUNCTION entitled.rest_after_round(calls bigint, sweep_interval interval) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT sweep_interval * least(1, calls / 4000::float8)
$$;

-- Any role that may read the tables can run `status`.
GRANT EXECUTE ON FUNCTION entitled.rest_after_round TO PUBLIC;

-- sql/README.md explains the planner hints in this file.

-- Returns the rows of the view `license_states` for the given ids. Planning a query on that view costs several times
-- more than running the query. Wrapping the query in a function makes Postgres cache the plan, even behind a pooler
-- that allows no prepared statements.
CREATE OR REPLACE FUNCTION entitled.states_of(ids bigint[]) RETURNS SETOF entitled.license_states
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM entitled.license_states WHERE id = ANY (ids);
END
$$;

-- sql/README.md explains the planner hints in this file.

-- Returns one page of each account's licenses. Like `states_of`, this is a function so that its plan is kept.
CREATE OR REPLACE FUNCTION entitled.states_of_accounts(names text[], after bigint, page bigint)
RETURNS SETOF entitled.license_states
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    SELECT s.* FROM unnest(names) name, LATERAL (
        SELECT * FROM entitled.license_states
        -- With an equality on `account`, Postgres could walk all licenses by `id` and ignore the account's index.
        WHERE (account, id) > (name, after) AND account <= name ORDER BY account, id LIMIT page
    ) s;
END
$$;

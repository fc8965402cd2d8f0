-- sql/README.md explains the planner hints in this file.

-- Returns, for each account in `names`, up to `page` licenses whose id is greater than `after`. The query is wrapped in
-- a function so that Postgres caches its plan.
CREATE OR REPLACE FUNCTION entitled.states_of_accounts(names text[], after bigint, page bigint)
RETURNS SETOF entitled.license_states
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    SELECT s.* FROM unnest(names) name, LATERAL (
        SELECT * FROM entitled.license_states
        -- This condition means `account = name AND id > after`. Written that way, it would let Postgres walk all
        -- licenses in order of `id`, instead of using the index on `(account, id)`.
        WHERE (account, id) > (name, after) AND account <= name ORDER BY account, id LIMIT page
    ) s;
END
$$;

-- One page of each account's licenses. A function for the same reason as `states_of`.
CREATE OR REPLACE FUNCTION entitled.states_of_accounts(names text[], after bigint, page bigint) RETURNS SETOF entitled.license_states
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    SELECT s.* FROM unnest(names) name, LATERAL (
        SELECT * FROM entitled.license_states
        -- A range, not an equality, so that only the account's index can give this order.
        WHERE (account, id) > (name, after) AND account <= name ORDER BY account, id LIMIT page
    ) s;
END
$$;

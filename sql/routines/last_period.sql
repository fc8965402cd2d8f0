-- sql/README.md explains the planner hints in this file.

-- Returns the entitlements that a license last gave its customer, or NULL if the history does not know them. With
-- `in_last_period`, only the customer's last period counts. A license that is not part of that period then gives empty
-- entitlements, because the license stands for a plan that the customer had given up.
CREATE OR REPLACE FUNCTION entitled.last_given(own bigint, in_last_period boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
AS $$
BEGIN
    RETURN (
        SELECT nullif(coalesce(p.entitlements -> (array_position(p.licenses, own) - 1), '{}'), 'null')
        FROM entitled.periods p
        WHERE p.customer = (SELECT entitled.customer(account, id) FROM entitled.licenses WHERE id = own) COLLATE "C"
          AND (in_last_period OR own = ANY (p.licenses))
        ORDER BY p.began_at DESC LIMIT 1
    );
END
$$;

-- Returns the licenses that an override of an account applies to: the licenses of the account's last period. If the
-- account has none of these licenses left, the function returns the account's newest license, which is what the
-- customer is waiting for. In that choice, a license that has never been valid is preferred.
CREATE OR REPLACE FUNCTION entitled.last_period(name text) RETURNS TABLE (license bigint, entitlements jsonb)
LANGUAGE sql STABLE AS $$
    WITH of_last_period AS (
        SELECT held AS license
        FROM (SELECT * FROM entitled.periods WHERE customer = name ORDER BY began_at DESC LIMIT 1) p,
            unnest(p.licenses) held
        WHERE (SELECT account = name FROM entitled.licenses WHERE id = held)
    )
    SELECT license, entitled.last_given(license, in_last_period => true) FROM of_last_period
    UNION ALL
    (SELECT id, entitled.last_given(id, in_last_period => true)
     FROM entitled.licenses JOIN entitled.access a ON a.license = id
     WHERE account = name AND NOT EXISTS (SELECT FROM of_last_period)
     ORDER BY last_valid_entitlements IS NOT NULL, valid IS NOT NULL, id DESC LIMIT 1)
$$;

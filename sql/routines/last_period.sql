-- The entitlements that a license gave its customer last, or NULL if the history does not know. With `in_last_period`,
-- a license that had left before the customer's last period gives none, since that is a plan which they had given up.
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

-- The licenses that an account's override is for: those of its last period. If none of them is left, it is the newest
-- license, since that is what the customer is waiting for, and one that has never been valid comes first.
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

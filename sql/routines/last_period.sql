-- What an account's override gives: the licenses of its last period, each with the entitlements that it gave then.
-- If none of those is left, it is the newest license, since that is what the customer is waiting for. One that has never
-- been valid comes first, because any other would bring back a plan that the customer has left.
CREATE OR REPLACE FUNCTION entitled.last_period(name text) RETURNS TABLE (license bigint, entitlements jsonb)
LANGUAGE sql STABLE AS $$
    WITH of_last_period AS (
        SELECT gift.license, nullif(gift.entitlements, 'null') AS entitlements
        FROM (SELECT * FROM entitled.periods WHERE customer = name ORDER BY began_at DESC LIMIT 1) p,
            ROWS FROM (unnest(p.licenses), jsonb_array_elements(p.entitlements)) gift (license, entitlements)
        WHERE (SELECT account = name FROM entitled.licenses WHERE id = gift.license)
    )
    SELECT * FROM of_last_period
    UNION ALL
    (SELECT id, NULL FROM entitled.licenses JOIN entitled.access a ON a.license = id
     WHERE account = name AND NOT EXISTS (SELECT FROM of_last_period)
     ORDER BY last_valid_entitlements IS NOT NULL, valid IS NOT NULL, id DESC LIMIT 1)
$$;

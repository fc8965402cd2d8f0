-- The license $2, or else one that the store ought to call valid.
SELECT id, generation, license_key, client_domain, installation_id, license_id, subscription_id,
    valid, expires_at, doubtful_since, verified_at, settle_at
FROM (
    (SELECT * FROM entitled.licenses WHERE store = $1 AND ($2 IS NULL AND valid OR id = $2) ORDER BY id LIMIT 1)
    UNION ALL
    (SELECT * FROM entitled.licenses WHERE store = $1 AND $2 IS NULL ORDER BY id LIMIT 1)
    LIMIT 1
) chosen

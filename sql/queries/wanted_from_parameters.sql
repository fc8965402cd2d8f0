WITH wanted (line, store, license_key, key_hash, license_id, subscription_id, account, client_domain,
             installation_id, transfer) AS (
    VALUES (0::bigint, $5, $6, $7, $8, $9, $10, $11, $12, $13)
),

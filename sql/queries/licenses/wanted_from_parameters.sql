WITH wanted (line, store, license_key, key_hash, plain, license_id, subscription_id, has_subscription, account,
             client_domain, installation_id, transfer) AS (
    SELECT 0::bigint, $store, $license_key, coalesce(as_typed.key_hash, $key_hash), $plain AND as_typed.key_hash IS NULL,
        $license_id, $subscription_id, $has_subscription, $account, $client_domain, $installation_id, $transfer
    FROM (SELECT (SELECT key_hash FROM entitled.licenses WHERE (key_hash, store) = ($hash_as_typed, $store))) as_typed (key_hash)
    WHERE (SELECT entitled.notice_restore())
),

WITH wanted (line, store, license_key, key_hash, license_id, subscription_id, has_subscription, account,
             client_domain, installation_id, transfer) AS (
    VALUES (0::bigint, $store, $license_key, $key_hash, $license_id, $subscription_id, $has_subscription, $account,
            $client_domain, $installation_id, $transfer)
),

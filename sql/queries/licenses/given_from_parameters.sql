WITH given (line, store, license_key, key_hash, flaw, license_id, license_id_confirmed, subscription_id, subscription_id_confirmed,
             has_subscription, account, client_domain, installation_id, transfer) AS (
    -- A key that is found only as typed must keep its spelling, which a flaw sees to.
    SELECT 0::bigint, $store, $license_key, coalesce(as_typed.key_hash, $key_hash), CASE WHEN as_typed.key_hash <> $key_hash THEN 'key_not_plain' ELSE $flaw END,
        $license_id, false, $subscription_id, false, $has_subscription, $account COLLATE "C", $client_domain, $installation_id, $transfer
    FROM (SELECT (SELECT key_hash FROM entitled.licenses WHERE (key_hash, store) = ($hash_as_typed, $store))) as_typed (key_hash)
    WHERE (SELECT entitled.assume_restore())
),

-- This is the first part of the registration statement for one key that a customer has pasted. It finds the existing
-- license that the key belongs to, if there is one.
WITH given AS (
    -- The key has two hashes: `key_hash` ignores punctuation, and `hash_as_typed` includes it. If an existing license
    -- is stored under `hash_as_typed`, use that hash, so that the key matches that license. Setting `flaw` then keeps
    -- `merge_fields.sql` from overwriting the license's stored key.
    SELECT 0::bigint AS line, $store AS store, $license_key AS license_key,
        coalesce(as_typed.key_hash, $key_hash) AS key_hash,
        CASE WHEN as_typed.key_hash <> $key_hash THEN 'key_not_plain' ELSE $flaw END AS flaw,
        $license_id AS license_id, false AS license_id_confirmed,
        $subscription_id AS subscription_id, false AS subscription_id_confirmed,
        $has_subscription AS has_subscription, $account COLLATE "C" AS account,
        $client_domain AS client_domain, $installation_id AS installation_id, $transfer AS transfer,
        false AS imported, $activate AS activates, NULL::interval AS override_for, NULL::text AS entitlements
    FROM (
        SELECT (SELECT key_hash FROM entitled.licenses WHERE (key_hash, store) = ($hash_as_typed, $store))
    ) as_typed (key_hash)
    -- Call `assume_restore` before a new license gets an id. If the database has been restored from a backup, that
    -- function moves the id sequence ahead, so that the license does not get an id that was already given out.
    WHERE (SELECT entitled.assume_restore())
), matched AS (
    SELECT w.*, same_key.id IS NOT NULL AS is_registered, coalesce(same_key.id, replaced.id) AS license,
        replaced.id IS NOT NULL AS replaces_key,
        $replace_key AND same_key.id IS NULL AND (holder.id IS NULL OR holder.account IS DISTINCT FROM w.account)
            AS is_wrong_account,
        holder.license_id_confirmed IS TRUE AS id_is_taken, NULL::bigint AS takes_id_of
    FROM given w
    LEFT JOIN entitled.licenses same_key ON (same_key.key_hash, same_key.store) = (w.key_hash, w.store)
    -- Find the holder: an existing license that has the requested `license_id` but a different key. A license whose
    -- `license_id` is not confirmed counts only if the request asks to replace a key and names that license's account.
    LEFT JOIN LATERAL (
        SELECT * FROM entitled.licenses h
        WHERE (h.license_id, h.store) = (w.license_id, w.store) AND h.key_hash <> w.key_hash
          AND (h.license_id_confirmed OR $replace_key AND h.account IS NOT DISTINCT FROM w.account)
        ORDER BY h.account IS DISTINCT FROM w.account, h.license_id_confirmed DESC, h.id DESC LIMIT 1
    ) holder ON true,
    LATERAL (SELECT CASE WHEN $replace_key AND same_key.id IS NULL THEN holder.id END) replaced (id)
),

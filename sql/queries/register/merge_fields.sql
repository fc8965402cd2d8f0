-- Works out the values that each license would have after the registration. If a row of the registration must be
-- refused, `conflict` says why. If the registration leaves a field out, the license keeps its stored value.
merged AS (
    SELECT w.line, w.store, w.key_hash, w.imported, w.activates, w.override_for, w.entitlements, w.takes_id_of,
        w.subscription_id AS named_subscription, l.id, l.xmin AS version, l AS old, offered.key AS old_new_key,
        CASE
            WHEN NOT w.is_registered AND w.flaw IS NOT NULL THEN w.flaw
            WHEN w.is_wrong_account THEN 'account_mismatch'
            WHEN w.replaces_key THEN NULL
            WHEN w.id_is_taken
             AND (l.license_id = w.license_id AND l.license_id_confirmed >= w.license_id_confirmed) IS NOT TRUE
                THEN 'license_id_taken'
            WHEN l.account <> w.account AND NOT w.transfer THEN
                CASE WHEN lower(l.account) = lower(w.account) THEN 'account_in_other_case' ELSE 'key_taken' END
        END AS conflict,
        a.valid, a.refused_at, a.denied_since, a.override_until,
        -- A key can be registered again with different case or punctuation. Keep the stored spelling if the store has
        -- ever called the key valid. If the key was never valid, but the store has recognized it or an import has
        -- supplied it (`known`), only an import may change the spelling.
        CASE
            WHEN a.valid OR a.last_valid_entitlements IS NOT NULL OR a.key_state = 'known' AND NOT w.imported
              OR w.flaw IS NOT NULL OR w.replaces_key THEN l.license_key
            ELSE w.license_key
        END AS license_key,
        -- `new_key` is a key that is waiting to replace the license's current key. If a customer pastes the current key
        -- again, `new_key` is dropped in two cases: the store has refused `new_key`, or the request asks for an
        -- activation. In the second case, keeping `new_key` would activate that key instead of the pasted key.
        CASE
            WHEN w.replaces_key THEN w.license_key
            WHEN w.imported OR a.refused_at IS NULL AND NOT w.activates THEN offered.key
        END AS new_key,
        coalesce(w.client_domain, l.client_domain) AS client_domain,
        coalesce(w.installation_id, l.installation_id) AS installation_id,
        coalesce(w.account, l.account) AS account,
        coalesce(w.has_subscription, l.has_subscription) AS has_subscription,
        -- An unconfirmed id never replaces a confirmed id.
        CASE WHEN l.license_id_confirmed > w.license_id_confirmed THEN l.license_id
            ELSE coalesce(w.license_id, l.license_id)
        END AS license_id,
        CASE WHEN l.subscription_id_confirmed > w.subscription_id_confirmed THEN l.subscription_id
            ELSE coalesce(w.subscription_id, l.subscription_id)
        END AS subscription_id,
        greatest(w.license_id_confirmed, l.license_id_confirmed) AS license_id_confirmed,
        greatest(w.subscription_id_confirmed, l.subscription_id_confirmed) AS subscription_id_confirmed,
        l.subscription_from_renewal AND w.subscription_id IS NULL AS subscription_from_renewal
    FROM matched w
    LEFT JOIN entitled.licenses l ON l.id = w.license
    LEFT JOIN entitled.access a ON a.license = l.id,
    -- A replacement key (`new_key`) is tried at the store for seven days. On the last of these days, this statement
    -- treats `new_key` as absent. Registering the same replacement again then counts as a change, and starts another
    -- seven days.
    LATERAL (SELECT CASE WHEN l.new_key_at > now() - interval '6 days' THEN l.new_key END) offered (key)
),

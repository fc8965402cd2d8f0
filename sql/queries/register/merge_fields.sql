-- Works out what each license would look like after the registration, or why its row is refused. If the registration
-- leaves a field out, the license keeps its stored value.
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
        -- Keep the stored spelling of a key that the store has ever called valid. If the key is merely `known`, only an
        -- import may correct its spelling.
        CASE
            WHEN a.valid OR a.last_valid_entitlements IS NOT NULL OR a.key_state = 'known' AND NOT w.imported
              OR w.flaw IS NOT NULL OR w.replaces_key THEN l.license_key
            ELSE w.license_key
        END AS license_key,
        -- Drop the pending new key if a customer pastes the current key again and either the new key was refused or an
        -- activation is requested. Otherwise the activation would be spent on the new key.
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
    -- The store is asked about a new key for seven days. On the last day the new key counts as gone here, so that
    -- offering the same key again starts another seven days.
    LATERAL (SELECT CASE WHEN l.new_key_at > now() - interval '6 days' THEN l.new_key END) offered (key)
),

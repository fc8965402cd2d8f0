-- Compares each license's stored values with its values after the registration, to find out what changes. If any row of
-- the registration has a conflict, `accepted` is empty, so nothing is written.
planned AS MATERIALIZED (
    SELECT line, store, key_hash, imported, override_for, entitlements, takes_id_of, named_subscription, id, version,
        conflict, valid, license_key, new_key, client_domain, installation_id, account, has_subscription,
        license_id, license_id_confirmed, subscription_id, subscription_id_confirmed, subscription_from_renewal,
        (old).account AS old_account, is_.new_identity,
        license_id IS DISTINCT FROM (old).license_id
            OR named_subscription IS NOT NULL AND named_subscription IS DISTINCT FROM (old).subscription_id
            AND NOT EXISTS (
                SELECT FROM entitled.subscriptions s WHERE (s.license, s.subscription_id) = (m.id, m.named_subscription)
            ) AS new_ids,
        (account, has_subscription, license_id_confirmed, subscription_id, subscription_id_confirmed,
            subscription_from_renewal)
        IS DISTINCT FROM
        ((old).account, (old).has_subscription, (old).license_id_confirmed, (old).subscription_id,
            (old).subscription_id_confirmed, (old).subscription_from_renewal) AS new_details,
        -- An import gives its override only to a license that has no verdict and no running override. The override
        -- bridges the wait for a first verdict, and must not let a denied license back in.
        override_for IS NOT NULL AND valid IS NULL AND denied_since IS NULL AND (override_until > now()) IS NOT TRUE
            AS gets_override,
        -- An import requests no activation for a license that is already valid under the identity that is registered
        -- for it. Such a license needs no activation, and requesting one would cost a call, because every activation
        -- begins with a check.
        activates AND (NOT imported OR valid IS NOT TRUE OR refused_at IS NOT NULL OR is_.new_identity)
            AS wants_activation,
        NOT imported AND valid IS NOT TRUE AS awaits_access
    FROM merged m, LATERAL (
        SELECT (license_key, new_key, client_domain, installation_id)
            IS DISTINCT FROM ((old).license_key, old_new_key, (old).client_domain, (old).installation_id)
    ) is_ (new_identity)
), accepted AS (
    SELECT *, id IS NULL OR new_identity OR new_ids OR new_details OR gets_override AS is_changed
    FROM planned WHERE NOT EXISTS (SELECT FROM planned WHERE conflict IS NOT NULL)
), changed AS (
    SELECT * FROM accepted WHERE is_changed
), summary AS (
    SELECT min(id) AS id, count(*) AS total, (SELECT count(*) FROM given) - count(*) AS not_registered,
        count(*) FILTER (WHERE wants_activation) AS activations, count(conflict) AS conflicts,
        ARRAY(SELECT line FROM planned WHERE conflict IS NOT NULL ORDER BY line LIMIT $most_named) AS conflict_lines,
        ARRAY(SELECT conflict FROM planned WHERE conflict IS NOT NULL ORDER BY line LIMIT $most_named) AS conflict_kinds
    FROM planned
)

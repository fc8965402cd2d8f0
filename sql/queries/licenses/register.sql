-- Follows a `wanted_from_*` file. A field that is left out keeps its value.
merged AS (
    SELECT w.line, w.store, w.key_hash, l.id, a.valid, a.denied_since,
        CASE WHEN l.key_hash <> w.key_hash THEN w.license_key END AS new_key,
        l.key_hash <> w.key_hash AND (l.new_key_hash = w.key_hash AND l.new_key_at > now() - interval '6 days') IS NOT TRUE AS offers_key,
        -- Whoever sends the present key has no use for a refused one, nor wants another activated.
        l.key_hash = w.key_hash AND l.new_key IS NOT NULL AND $source <> 'import'
            AND (l.new_key_refused_at IS NOT NULL OR $activates) AS drops_new_key,
        -- Keys match in any letter case; a spelling that the store has accepted stays.
        CASE WHEN a.valid OR NOT w.plain OR l.key_hash <> w.key_hash THEN l.license_key ELSE w.license_key END AS license_key,
        coalesce(w.license_id, l.license_id) AS license_id,
        coalesce(w.subscription_id, l.subscription_id) AS subscription_id,
        coalesce(w.has_subscription, l.has_subscription) AS has_subscription,
        coalesce(w.account, l.account) AS account,
        -- Spelling out the store's default changes nothing.
        CASE WHEN l.id IS NOT NULL AND w.client_domain = coalesce(l.client_domain, usual.client_domain) THEN l.client_domain
            ELSE coalesce(w.client_domain, l.client_domain) END AS client_domain,
        CASE WHEN l.id IS NOT NULL AND w.installation_id = coalesce(l.installation_id, usual.installation_id) THEN l.installation_id
            ELSE coalesce(w.installation_id, l.installation_id) END AS installation_id,
        l.license_key AS old_key, l.license_id AS old_license_id, l.subscription_id AS old_subscription_id,
        l.account AS old_account, l.client_domain AS old_domain, l.installation_id AS old_installation_id,
        w.subscription_id IS NOT NULL AS names_subscription,
        w.subscription_id IS NOT NULL AND l.subscription_from_renewal
            OR w.has_subscription IS NOT NULL AND w.has_subscription IS DISTINCT FROM l.has_subscription AS new_hints,
        $override_for IS NOT NULL AND (a.override_until > now()) IS NOT TRUE AS may_get_override,
        CASE
            WHEN same_key.id IS NULL AND NOT w.plain THEN 'key_not_plain'
            WHEN l.id IS NULL AND $replace_keys AND $source <> 'import' THEN 'account_mismatch'
            -- A store's own export has no accounts.
            WHEN l.key_hash <> w.key_hash THEN CASE
                WHEN l.account IS DISTINCT FROM w.account AND (w.account IS NOT NULL OR $source <> 'import') THEN 'account_mismatch'
                WHEN w.client_domain <> coalesce(l.client_domain, usual.client_domain)
                    OR w.installation_id <> coalesce(l.installation_id, usual.installation_id) THEN 'new_identity'
            END
            WHEN holder.key_hash <> w.key_hash AND (holders_row.license_id IS NULL OR NOT $ids_move) THEN 'license_id_taken'
            WHEN l.account <> w.account AND NOT w.transfer THEN 'key_taken'
        END AS conflict
    FROM wanted w
    LEFT JOIN entitled.licenses same_key ON (same_key.key_hash, same_key.store) = (w.key_hash, w.store)
    LEFT JOIN entitled.licenses holder ON (holder.license_id, holder.store) = (w.license_id, w.store)
    LEFT JOIN wanted holders_row ON (holders_row.key_hash, holders_row.store) = (holder.key_hash, holder.store)
    LEFT JOIN entitled.licenses l
        ON l.id = coalesce(same_key.id, CASE WHEN $replace_keys AND holders_row.key_hash IS NULL THEN holder.id END)
    LEFT JOIN entitled.access a ON a.license = l.id
    LEFT JOIN unnest($stores, $client_domains, $installation_ids) AS usual (store, client_domain, installation_id)
        ON usual.store = w.store
    WHERE l.id IS NOT NULL OR NOT $update_only
), planned AS MATERIALIZED (
    SELECT merged.*, new_identity, license_key <> old_key AS new_spelling,
        -- It bridges the wait for a first verdict, and must not let a denied license back in.
        may_get_override AND denied_since IS NULL AND (valid IS NULL OR new_identity) AS gets_override,
        (license_id, subscription_id) IS DISTINCT FROM (old_license_id, old_subscription_id) AS new_ids,
        account IS DISTINCT FROM old_account AS new_account
    FROM merged, LATERAL (
        SELECT (client_domain, installation_id) IS DISTINCT FROM (old_domain, old_installation_id)
    ) compared (new_identity)
), conflicts AS (
    SELECT line, conflict FROM planned WHERE conflict IS NOT NULL
), created AS (
    INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, subscription_id, has_subscription, account,
        client_domain, installation_id)
    SELECT store, license_key, key_hash, license_id, subscription_id, has_subscription, account, client_domain, installation_id
    FROM planned WHERE id IS NULL AND $write AND NOT EXISTS (SELECT FROM conflicts) ORDER BY line
    RETURNING id, store, subscription_id
), created_access AS (
    INSERT INTO entitled.access (license, store, due_source, override_until, override_note, override_by_import)
    SELECT id, store, CASE $source WHEN 'import' THEN 'import' ELSE 'sweep' END,
        now() + $override_for, CASE WHEN $override_for IS NOT NULL THEN 'import' END, $override_for IS NOT NULL
    FROM created
    RETURNING license AS id, store, override_until IS NOT NULL AS gets_override
), created_links AS (
    INSERT INTO entitled.subscriptions (license, subscription_id, store)
    SELECT id, subscription_id, store FROM created WHERE subscription_id IS NOT NULL
), changing AS (
    SELECT * FROM planned
    WHERE id IS NOT NULL AND (new_identity OR new_spelling OR offers_key OR drops_new_key OR new_ids OR new_hints OR new_account OR gets_override)
      AND NOT EXISTS (SELECT FROM conflicts)
), locked AS MATERIALIZED (
    -- In one order, so that two registrations cannot deadlock.
    SELECT FROM entitled.access WHERE $write AND license = ANY (ARRAY(SELECT id FROM changing)) ORDER BY license FOR NO KEY UPDATE
), updated AS (
    UPDATE entitled.licenses l
    SET license_key = p.license_key, account = p.account, has_subscription = p.has_subscription,
        client_domain = p.client_domain, installation_id = p.installation_id,
        license_id = coalesce(p.license_id, l.license_id),
        new_key = CASE WHEN p.offers_key THEN p.new_key WHEN NOT p.drops_new_key THEN l.new_key END,
        new_key_hash = CASE WHEN p.offers_key THEN p.key_hash WHEN NOT p.drops_new_key THEN l.new_key_hash END,
        new_key_at = CASE WHEN p.offers_key THEN now() WHEN NOT p.drops_new_key THEN l.new_key_at END,
        new_key_refused_at = CASE WHEN NOT (p.offers_key OR p.drops_new_key) THEN l.new_key_refused_at END,
        subscription_id = CASE WHEN p.names_subscription THEN p.subscription_id ELSE l.subscription_id END,
        subscription_from_renewal = l.subscription_from_renewal AND NOT p.names_subscription
    FROM changing p
    WHERE l.id = p.id AND (SELECT count(*) FROM locked) > 0
      -- Whoever changed the license since this statement began makes it count as `raced`.
      AND (l.license_key, l.client_domain, l.installation_id, l.account)
          IS NOT DISTINCT FROM (p.old_key, p.old_domain, p.old_installation_id, p.old_account)
      AND (l.license_id <> p.old_license_id) IS NOT TRUE
    RETURNING p.*
), updated_access AS (
    UPDATE entitled.access a
    SET generation = a.generation + (p.new_identity OR p.new_spelling OR p.offers_key OR p.drops_new_key)::integer,
        valid = CASE WHEN NOT p.new_identity THEN a.valid END,
        verified_at = CASE WHEN NOT p.new_identity THEN a.verified_at END,
        store_status = CASE WHEN NOT p.new_identity THEN a.store_status END,
        expires_at = CASE WHEN NOT p.new_identity THEN a.expires_at END,
        first_denied_at = CASE WHEN NOT p.new_identity THEN a.first_denied_at END,
        entitlements = CASE WHEN NOT p.new_identity THEN a.entitlements ELSE '{}' END,
        last_valid_entitlements = CASE WHEN p.new_identity AND a.valid THEN a.entitlements ELSE a.last_valid_entitlements END,
        override_until = CASE WHEN p.gets_override THEN now() + $override_for ELSE a.override_until END,
        override_note = CASE WHEN p.gets_override THEN 'import' ELSE a.override_note END,
        override_entitlements = CASE WHEN NOT p.gets_override THEN a.override_entitlements END,
        override_by_import = p.gets_override OR a.override_by_import,
        due_at = least(a.due_at, CASE WHEN p.new_identity THEN now() END),
        expecting_since = CASE WHEN p.offers_key THEN now() ELSE a.expecting_since END,
        check_wanted = a.check_wanted OR p.new_ids OR $source = 'import' AND (p.new_spelling OR p.offers_key),
        review_at = least(a.review_at, now())
    FROM updated p WHERE a.license = p.id
    RETURNING p.id, p.store, p.gets_override, p.new_identity,
        concat_ws(', ',
            CASE WHEN p.new_identity THEN 'new identity, verdict voided' END,
            CASE WHEN p.offers_key THEN 'new key offered' WHEN p.drops_new_key THEN 'new key dropped' END,
            CASE WHEN p.new_spelling THEN 'new spelling of its key' END,
            CASE WHEN p.new_ids OR p.new_hints THEN 'new store ids' END,
            CASE WHEN p.new_account THEN format('account %s to %s', coalesce(p.old_account, 'none'), p.account) END
        ) AS detail
), overridden AS (
    SELECT id, store FROM created_access WHERE gets_override UNION ALL SELECT id, store FROM updated_access WHERE gets_override
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'registered', NULL FROM created WHERE $source <> 'import'
    UNION ALL
    SELECT store, id, 'updated', detail FROM updated_access WHERE detail <> ''
    UNION ALL
    SELECT store, id, 'override', format('until %s: import', date_trunc('second', now() + $override_for)) FROM overridden
), news AS (
    SELECT id, 'override' AS cause FROM overridden
    UNION ALL
    SELECT id, CASE WHEN new_identity THEN 'identity_changed' ELSE 'account_changed' END
    FROM updated_access WHERE NOT gets_override
), to_check AS (
    -- An import's checks come from the schedule, a batch at a time.
    SELECT id FROM created_access WHERE $source <> 'import'
    UNION ALL
    SELECT id FROM planned
    WHERE $source <> 'import' AND id IS NOT NULL AND conflict IS NULL
      AND ($check_even_if_valid OR new_identity OR new_ids OR new_key IS NOT NULL OR valid IS NOT TRUE)
)
SELECT
    coalesce((SELECT min(id) FROM created), (SELECT min(id) FROM planned)) AS id,
    (SELECT count(*) FROM planned) AS total,
    (SELECT count(*) FROM wanted) - (SELECT count(*) FROM planned) AS not_registered,
    (SELECT count(*) FROM planned WHERE id IS NULL) AS created,
    (SELECT count(*) FROM changing) AS updated,
    $write AND (SELECT count(*) FROM changing) > (SELECT count(*) FROM updated) AS raced,
    (SELECT count(*) FROM conflicts) AS conflicts,
    ARRAY(SELECT line FROM conflicts ORDER BY line LIMIT $most_named) AS conflict_lines,
    ARRAY(SELECT conflict FROM conflicts ORDER BY line LIMIT $most_named) AS conflict_kinds,
    (SELECT entitled.link_subscriptions(array_agg(id), array_agg(subscription_id))::text
     FROM updated WHERE names_subscription AND new_ids) AS linked,
    (SELECT count(*) FROM (SELECT array_agg(id) AS ids, array_agg(cause) AS causes FROM news) n,
        entitled.announce(n.ids, n.causes)) AS announced,
    (SELECT min(created_at) FROM entitled.enqueue(
        ARRAY(SELECT id FROM to_check), CASE WHEN $replace_keys THEN 'replacement' ELSE $source END, in_background => false
    )) AS check_requested_at

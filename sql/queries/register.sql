-- Follows a `wanted_from_*` file. $1 source, $2 length of an override, $3 whether to check a
-- license that is valid and unchanged, $4 whether to write at all. A field left out keeps its value.
merged AS (
    SELECT w.line, w.store, w.key_hash, l.id, l.valid, l.generation,
        -- Keys match in any letter case; a spelling that the store has accepted stays.
        CASE WHEN l.valid THEN l.license_key ELSE w.license_key END AS license_key,
        coalesce(w.license_id, l.license_id) AS license_id,
        coalesce(w.subscription_id, l.subscription_id) AS subscription_id,
        coalesce(w.account, l.account) AS account,
        coalesce(w.client_domain, l.client_domain) AS client_domain,
        coalesce(w.installation_id, l.installation_id) AS installation_id,
        l.license_key AS old_key, l.license_id AS old_license_id, l.subscription_id AS old_subscription_id,
        l.account AS old_account, l.client_domain AS old_domain, l.installation_id AS old_installation_id,
        $2 IS NOT NULL AND (l.override_until > now()) IS NOT TRUE AS may_get_override,
        CASE
            WHEN holder.key_hash <> w.key_hash THEN 'license_id'
            WHEN l.account <> w.account AND NOT w.transfer THEN 'account'
        END AS conflict
    FROM wanted w
    LEFT JOIN entitled.licenses l ON (l.key_hash, l.store) = (w.key_hash, w.store)
    LEFT JOIN entitled.licenses holder ON (holder.license_id, holder.store) = (w.license_id, w.store)
), planned AS MATERIALIZED (
    SELECT line, store, key_hash, id, valid, license_key, license_id, subscription_id, account,
        client_domain, installation_id, conflict, generation, old_license_id, old_subscription_id, old_account,
        new_identity,
        -- It bridges the wait for a first verdict, and must not let a denied license back in.
        may_get_override AND (valid IS NULL OR new_identity) AS gets_override,
        (license_id, subscription_id) IS DISTINCT FROM (old_license_id, old_subscription_id) AS new_ids,
        account IS DISTINCT FROM old_account AS new_account
    FROM merged, LATERAL (
        SELECT (license_key, client_domain, installation_id) IS DISTINCT FROM (old_key, old_domain, old_installation_id)
    ) compared (new_identity)
), conflicts AS (
    SELECT line, conflict FROM planned WHERE conflict IS NOT NULL
), first_sweep AS (
    -- A registration has its own inbox row, so its sweep is only a net.
    SELECT now() + CASE $1 WHEN 'import' THEN interval '0' ELSE interval '1 hour' END AS at
), created AS (
    INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, subscription_id, account,
        client_domain, installation_id, sweep_at, sweep_source, override_until, override_note, review_at)
    SELECT store, license_key, key_hash, license_id, subscription_id, account, client_domain, installation_id,
        (SELECT at FROM first_sweep), CASE $1 WHEN 'import' THEN 'import' ELSE 'sweep' END,
        now() + $2, CASE WHEN gets_override THEN 'import' END, now() + $2
    FROM planned WHERE id IS NULL AND $4 AND NOT EXISTS (SELECT FROM conflicts) ORDER BY line
    RETURNING id, store, $2 IS NOT NULL AS gets_override
), changing AS (
    SELECT * FROM planned
    WHERE id IS NOT NULL AND (new_identity OR new_ids OR new_account OR gets_override)
      AND NOT EXISTS (SELECT FROM conflicts)
), locked AS MATERIALIZED (
    -- In id order, as verdicts lock them, so that the two cannot deadlock.
    SELECT FROM entitled.licenses WHERE $4 AND id = ANY (ARRAY(SELECT id FROM changing)) ORDER BY id FOR NO KEY UPDATE
), updated AS (
    UPDATE entitled.licenses l
    SET license_key = p.license_key, account = p.account,
        license_id = coalesce(p.license_id, l.license_id),
        subscription_id = coalesce(p.subscription_id, l.subscription_id),
        client_domain = coalesce(p.client_domain, l.client_domain),
        installation_id = coalesce(p.installation_id, l.installation_id),
        generation = l.generation + p.new_identity::integer,
        valid = CASE WHEN NOT p.new_identity THEN l.valid END,
        verified_at = CASE WHEN NOT p.new_identity THEN l.verified_at END,
        store_status = CASE WHEN NOT p.new_identity THEN l.store_status END,
        expires_at = CASE WHEN NOT p.new_identity THEN l.expires_at END,
        entitlements = CASE WHEN NOT p.new_identity THEN l.entitlements ELSE '{}' END,
        outdated_at = CASE WHEN p.new_ids THEN now() ELSE l.outdated_at END,
        due_at = least(l.due_at, CASE WHEN p.new_identity OR p.new_ids THEN now() END),
        sweep_at = least(l.sweep_at, CASE WHEN p.new_identity OR p.new_ids THEN (SELECT at FROM first_sweep) END),
        override_until = CASE WHEN p.gets_override THEN now() + $2 ELSE l.override_until END,
        override_note = CASE WHEN p.gets_override THEN 'import' ELSE l.override_note END,
        review_at = least(l.review_at, CASE WHEN p.gets_override THEN now() + $2 END)
    FROM changing p
    WHERE l.id = p.id AND (SELECT count(*) FROM locked) > 0
      -- Whoever changed the license since this statement began makes it count as `raced`.
      AND l.generation = p.generation AND l.account IS NOT DISTINCT FROM p.old_account
      AND (l.license_id <> p.old_license_id OR l.subscription_id <> p.old_subscription_id) IS NOT TRUE
    RETURNING l.id, l.store, p.gets_override, p.new_identity,
        concat_ws(', ',
            CASE WHEN p.new_identity THEN 'new identity, verdict voided' END,
            CASE WHEN p.new_ids THEN 'new store ids' END,
            CASE WHEN p.new_account THEN format('account %s to %s', coalesce(p.old_account, 'none'), p.account) END
        ) AS detail
), checked AS (
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, target_kind, target_id)
    SELECT store, $1, $1, 'own', id
    FROM (
        SELECT id, store FROM created
        UNION ALL
        SELECT id, store FROM planned
        WHERE id IS NOT NULL AND conflict IS NULL AND ($3 OR new_identity OR new_ids OR valid IS NOT TRUE)
    ) due
    WHERE $1 <> 'import'
    RETURNING created_at
), overridden AS (
    SELECT id, store FROM created WHERE gets_override UNION ALL SELECT id, store FROM updated WHERE gets_override
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'registered', NULL FROM created WHERE $1 <> 'import'
    UNION ALL
    SELECT store, id, 'updated', detail FROM updated WHERE detail <> ''
    UNION ALL
    SELECT store, id, 'override', format('until %s: import', date_trunc('second', now() + $2)) FROM overridden
), news AS (
    SELECT id, 'override' AS cause FROM overridden
    UNION ALL
    SELECT id, CASE WHEN new_identity THEN 'identity_changed' ELSE 'account_changed' END
    FROM updated WHERE NOT gets_override
)
SELECT
    coalesce((SELECT min(id) FROM created), (SELECT min(id) FROM planned)) AS id,
    (SELECT count(*) FROM planned) AS total,
    (SELECT count(*) FROM planned WHERE id IS NULL) AS created,
    (SELECT count(*) FROM changing) AS updated,
    $4 AND (SELECT count(*) FROM changing) > (SELECT count(*) FROM updated) AS raced,
    (SELECT min(created_at) FROM checked) AS check_requested_at,
    (SELECT count(*) FROM conflicts) AS conflicts,
    ARRAY(SELECT line FROM conflicts ORDER BY line LIMIT 1000) AS conflict_lines,
    ARRAY(SELECT conflict FROM conflicts ORDER BY line LIMIT 1000) AS conflict_fields,
    (SELECT entitled.announce(array_agg(id), array_agg(cause)) FROM news) AS announced

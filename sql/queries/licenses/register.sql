-- Follows a `given_from_*` file. A field that is left out keeps its value. With any conflict, nothing is written.
holders AS (
    -- Another key's license that has the id. A claim counts only for an account that replaces a key of its own.
    SELECT DISTINCT ON (w.line) w.line, h.id, h.license_id_confirmed AS confirmed, its_row.line IS NOT NULL AS in_file,
        -- A store that was restored from a backup sells new keys under the ids of those that it has lost.
        $by_import AND its_row.line IS NULL AND (SELECT valid IS FALSE FROM entitled.access WHERE license = h.id) AS yields_id,
        $by_import AND (h.subscription_id <> w.subscription_id) IS TRUE AND NOT EXISTS (
            SELECT FROM entitled.subscriptions s WHERE (s.license, s.subscription_id) = (h.id, w.subscription_id)
        ) AS of_other_subscription,
        (h.account <> w.account) IS TRUE AS of_other_account
    FROM given w
    JOIN entitled.licenses h ON (h.license_id, h.store) = (w.license_id, w.store) AND h.key_hash <> w.key_hash
    LEFT JOIN given its_row ON (its_row.key_hash, its_row.store) = (h.key_hash, h.store)
    WHERE CASE WHEN $by_import THEN h.license_id_confirmed AND w.license_id_confirmed AND (its_row.license_id_confirmed AND $ids_move) IS NOT TRUE
        ELSE h.license_id_confirmed OR $replace_keys AND h.account IS NOT DISTINCT FROM w.account END
    ORDER BY w.line, h.account IS DISTINCT FROM w.account, h.license_id_confirmed DESC, h.id DESC
), planned AS MATERIALIZED (
    SELECT w.line, w.store, w.key_hash, w.subscription_id AS named_subscription, l.id, l.xmin AS version, l.account AS old_account, a.valid, next.*,
        CASE WHEN holder.yields_id AND holder.id IS DISTINCT FROM l.id THEN holder.id END AS takes_id_of,
        (next.license_key, next.new_key, next.client_domain, next.installation_id)
            IS DISTINCT FROM (l.license_key, offered.key, l.client_domain, l.installation_id) AS new_identity,
        next.license_id IS DISTINCT FROM l.license_id OR w.subscription_id IS DISTINCT FROM l.subscription_id AND w.subscription_id IS NOT NULL
            AND NOT EXISTS (SELECT FROM entitled.subscriptions WHERE (license, subscription_id) = (l.id, w.subscription_id)) AS new_ids,
        (next.account, next.subscription_id, next.license_id_confirmed, next.subscription_id_confirmed, next.from_renewal, next.has_subscription)
            IS DISTINCT FROM (l.account, l.subscription_id, l.license_id_confirmed, l.subscription_id_confirmed, l.subscription_from_renewal, l.has_subscription) AS new_details,
        -- It bridges the wait for a first verdict, and must not let a denied license back in.
        $override_for IS NOT NULL AND a.valid IS NULL AND a.denied_since IS NULL AND (a.override_until > now()) IS NOT TRUE AS gets_override,
        CASE
            WHEN same_key.id IS NULL AND w.flaw IS NOT NULL THEN w.flaw
            WHEN l.id IS NULL AND $replace_keys AND NOT $by_import THEN 'account_mismatch'
            -- A store's own export has no accounts.
            WHEN l.id = holder.id THEN CASE WHEN l.account IS DISTINCT FROM w.account AND (w.account IS NOT NULL OR NOT $by_import) THEN 'account_mismatch' END
            WHEN holder.confirmed AND NOT holder.yields_id AND (l.license_id = w.license_id AND l.license_id_confirmed >= w.license_id_confirmed) IS NOT TRUE THEN 'license_id_taken'
            WHEN l.account <> w.account AND NOT w.transfer THEN CASE lower(l.account) WHEN lower(w.account) THEN 'account_in_other_case' ELSE 'key_taken' END
        END AS conflict
    FROM given w
    LEFT JOIN entitled.licenses same_key ON (same_key.key_hash, same_key.store) = (w.key_hash, w.store)
    LEFT JOIN holders holder USING (line)
    LEFT JOIN entitled.licenses l ON l.id = coalesce(same_key.id, CASE
        WHEN $replace_keys AND NOT (holder.in_file OR holder.of_other_subscription OR holder.yields_id AND holder.of_other_account) THEN holder.id
    END)
    LEFT JOIN entitled.access a ON a.license = l.id,
    LATERAL (SELECT CASE WHEN l.new_key_at > now() - interval '6 days' THEN l.new_key END) offered (key),
    LATERAL (SELECT
        -- A spelling that the store has called valid stays, and only an import corrects one that was found or imported.
        CASE WHEN a.valid OR a.last_valid_entitlements IS NOT NULL OR a.key_state = 'known' AND NOT $by_import OR w.flaw IS NOT NULL OR l.id = holder.id
            THEN l.license_key ELSE w.license_key END AS license_key,
        -- Whoever sends the present key has no use for a refused one, nor wants another activated.
        CASE WHEN l.id = holder.id THEN w.license_key WHEN $by_import OR a.refused_at IS NULL AND NOT $activates THEN offered.key END AS new_key,
        coalesce(w.client_domain, l.client_domain) AS client_domain, coalesce(w.installation_id, l.installation_id) AS installation_id,
        coalesce(w.account, l.account) AS account, coalesce(w.has_subscription, l.has_subscription) AS has_subscription,
        -- A claim never takes a confirmed id's place.
        CASE WHEN l.license_id_confirmed > w.license_id_confirmed THEN l.license_id ELSE coalesce(w.license_id, l.license_id) END AS license_id,
        CASE WHEN l.subscription_id_confirmed > w.subscription_id_confirmed THEN l.subscription_id ELSE coalesce(w.subscription_id, l.subscription_id) END AS subscription_id,
        greatest(w.license_id_confirmed, l.license_id_confirmed) AS license_id_confirmed,
        greatest(w.subscription_id_confirmed, l.subscription_id_confirmed) AS subscription_id_confirmed,
        l.subscription_from_renewal AND w.subscription_id IS NULL AS from_renewal
    ) next
    WHERE l.id IS NOT NULL OR NOT $update_only
), accepted AS (
    SELECT * FROM planned
    WHERE (id IS NULL OR new_identity OR new_ids OR new_details OR gets_override) AND NOT EXISTS (SELECT FROM planned WHERE conflict IS NOT NULL)
), locked AS MATERIALIZED (
    SELECT count(*) FROM entitled.lock_licenses(ARRAY(
        SELECT license FROM accepted, unnest(ARRAY[id, takes_id_of]) license WHERE license IS NOT NULL AND $write
    ))
), released AS (
    UPDATE entitled.licenses SET license_id = NULL, license_id_confirmed = false
    WHERE id = ANY (ARRAY(SELECT takes_id_of FROM accepted WHERE takes_id_of IS NOT NULL)) AND (SELECT count FROM locked) > 0
    RETURNING id, store
), created AS (
    INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, license_id_confirmed, subscription_id, subscription_id_confirmed,
        has_subscription, account, client_domain, installation_id)
    SELECT store, license_key, key_hash, license_id, license_id_confirmed, subscription_id, subscription_id_confirmed,
        has_subscription, account, client_domain, installation_id
    FROM accepted WHERE id IS NULL AND $write ORDER BY line
    ON CONFLICT DO NOTHING RETURNING id, store, subscription_id
), created_links AS (
    INSERT INTO entitled.subscriptions (license, subscription_id, store) SELECT id, subscription_id, store FROM created WHERE subscription_id IS NOT NULL
), created_access AS (
    INSERT INTO entitled.access (license, store, pasted_at, key_state, override_until, override_note, override_until_valid)
    SELECT id, store, CASE WHEN NOT $by_import THEN now() END, CASE WHEN $by_import THEN 'known' ELSE 'pasted' END,
        now() + $override_for, CASE WHEN $override_for IS NOT NULL THEN 'import' END, $override_for IS NOT NULL
    FROM created RETURNING license AS id, store, override_until_valid AS gets_override, NULL AS detail
), updated AS (
    UPDATE entitled.licenses l
    SET license_key = p.license_key, account = p.account, client_domain = p.client_domain, installation_id = p.installation_id,
        license_id = p.license_id, license_id_confirmed = p.license_id_confirmed, has_subscription = p.has_subscription,
        subscription_id = p.subscription_id, subscription_id_confirmed = p.subscription_id_confirmed, subscription_from_renewal = p.from_renewal,
        new_key = p.new_key, new_key_by_import = CASE WHEN p.key_hash <> l.key_hash THEN $by_import ELSE l.new_key_by_import END,
        new_key_hash = CASE WHEN p.key_hash <> l.key_hash THEN p.key_hash WHEN p.new_key IS NOT NULL THEN l.new_key_hash END,
        new_key_at = CASE WHEN p.key_hash <> l.key_hash THEN now() WHEN p.new_key IS NOT NULL THEN l.new_key_at END
    -- A license that someone has changed since this statement began is left for the next try.
    FROM accepted p WHERE l.id = p.id AND l.xmin = p.version AND (SELECT count FROM locked) > 0
    RETURNING p.*
), updated_access AS (
    UPDATE entitled.access a
    SET generation = a.generation + p.new_identity::integer, refused_at = CASE WHEN NOT p.new_identity THEN a.refused_at END,
        pasted_at = CASE WHEN p.new_identity OR NOT $by_import AND a.valid IS NOT TRUE THEN now() ELSE a.pasted_at END,
        key_state = CASE WHEN $by_import THEN 'known' ELSE a.key_state END,
        check_wanted = a.check_wanted OR $by_import AND (p.new_ids OR p.new_identity),
        override_until = CASE WHEN p.gets_override THEN now() + $override_for ELSE a.override_until END,
        override_note = CASE WHEN p.gets_override THEN 'import' ELSE a.override_note END,
        override_until_valid = p.gets_override OR a.override_until_valid
    FROM updated p WHERE a.license = p.id
    RETURNING p.id, p.store, p.gets_override, concat_ws(', ',
        CASE WHEN p.new_identity THEN 'new identity wanted' END, CASE WHEN p.new_ids THEN 'new store ids' END,
        CASE WHEN p.account IS DISTINCT FROM p.old_account THEN format('account %s to %s', coalesce(p.old_account, 'none'), p.account) END
    ) AS detail
), pasted_again AS (
    -- A customer without access who pastes the same key again expects a change, so the schedule follows it up anew.
    UPDATE entitled.access SET pasted_at = now()
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.access WHERE license = ANY (ARRAY(
            SELECT id FROM planned WHERE NOT $by_import AND conflict IS NULL AND valid IS NOT TRUE EXCEPT SELECT id FROM accepted
        ))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
), written AS (
    SELECT * FROM created_access UNION ALL SELECT * FROM updated_access
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, CASE WHEN detail IS NULL THEN 'registered' ELSE 'updated' END, detail FROM written WHERE coalesce(detail <> '', NOT $by_import)
    UNION ALL
    SELECT store, id, 'updated', 'an import has given its license_id to another key' FROM released
    UNION ALL
    SELECT store, id, 'override', format('until %s: import', date_trunc('second', now() + $override_for)) FROM written WHERE gets_override
)
SELECT coalesce((SELECT min(id) FROM created), min(id)) AS id, count(*) AS total, (SELECT count(*) FROM given) - count(*) AS not_registered,
    CASE WHEN $write THEN (SELECT count(*) FROM created) ELSE count(*) - count(id) END AS created,
    CASE WHEN $write THEN (SELECT count(*) FROM updated) ELSE (SELECT count(id) FROM accepted) END AS updated,
    $write AND (SELECT count(*) FROM accepted) > (SELECT count(*) FROM written) AS raced, count(conflict) AS conflicts,
    ARRAY(SELECT line FROM planned WHERE conflict IS NOT NULL ORDER BY line LIMIT $most_named) AS conflict_lines,
    ARRAY(SELECT conflict FROM planned WHERE conflict IS NOT NULL ORDER BY line LIMIT $most_named) AS conflict_kinds,
    (SELECT entitled.link_subscriptions(array_agg(id), array_agg(named_subscription))::text FROM updated WHERE named_subscription IS NOT NULL AND new_ids) AS linked,
    (SELECT count(*) FROM (
        SELECT array_agg(id) AS ids, array_agg(CASE WHEN gets_override THEN 'override' ELSE 'account_changed' END) AS causes FROM written WHERE gets_override OR detail <> ''
    ) news, entitled.announce(ids, causes)) AS announced,
    -- An import's checks come from the schedule, a batch at a time.
    (SELECT min(created_at) FROM entitled.enqueue(ARRAY(
        SELECT id FROM created WHERE NOT $by_import
        UNION ALL
        SELECT id FROM planned WHERE NOT $by_import AND id IS NOT NULL AND conflict IS NULL
            AND ($check_even_if_valid OR new_identity OR new_ids OR new_key IS NOT NULL OR valid IS NOT TRUE)
    ), CASE WHEN $replace_keys THEN 'replacement' ELSE 'registration' END, in_background => false)) AS check_requested_at
FROM planned

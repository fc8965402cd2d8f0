-- Inserts and updates the rows of `licenses`. Each UPDATE refers to `locked`, which forces Postgres to lock all the
-- affected licenses, in order of id, before it updates any of them. Otherwise two registrations could deadlock.
, locked AS MATERIALIZED (
    SELECT count(*) FROM entitled.lock_licenses(ARRAY(
        SELECT license FROM accepted, unnest(ARRAY[id, takes_id_of]) license
        WHERE license IS NOT NULL AND (is_changed OR wants_activation OR awaits_access)
    ))
), released AS (
    UPDATE entitled.licenses SET license_id = NULL, license_id_confirmed = false
    WHERE id = ANY (ARRAY(SELECT takes_id_of FROM changed WHERE takes_id_of IS NOT NULL))
      AND (SELECT count FROM locked) > 0
    RETURNING id, store
), created AS (
    INSERT INTO entitled.licenses (
        store, license_key, key_hash, license_id, license_id_confirmed, subscription_id, subscription_id_confirmed,
        has_subscription, account, client_domain, installation_id
    )
    SELECT store, license_key, key_hash, license_id, license_id_confirmed, subscription_id, subscription_id_confirmed,
        has_subscription, account, client_domain, installation_id
    FROM changed WHERE id IS NULL ORDER BY line
    ON CONFLICT DO NOTHING RETURNING id, store, key_hash, subscription_id
), created_links AS (
    INSERT INTO entitled.subscriptions (license, subscription_id, store)
    SELECT id, subscription_id, store FROM created WHERE subscription_id IS NOT NULL
), updated AS (
    UPDATE entitled.licenses l
    SET license_key = p.license_key, account = p.account, has_subscription = p.has_subscription,
        client_domain = p.client_domain, installation_id = p.installation_id,
        license_id = p.license_id, license_id_confirmed = p.license_id_confirmed,
        subscription_id = p.subscription_id, subscription_id_confirmed = p.subscription_id_confirmed,
        subscription_from_renewal = p.subscription_from_renewal, new_key = p.new_key,
        new_key_by_import = CASE WHEN p.key_hash <> l.key_hash THEN p.imported ELSE l.new_key_by_import END,
        new_key_hash = CASE
            WHEN p.key_hash <> l.key_hash THEN p.key_hash WHEN p.new_key IS NOT NULL THEN l.new_key_hash
        END,
        new_key_at = CASE WHEN p.key_hash <> l.key_hash THEN now() WHEN p.new_key IS NOT NULL THEN l.new_key_at END
    -- Skip a license that another transaction has changed since this statement began. The statement then returns
    -- `raced`, and the caller tries again.
    FROM changed p WHERE l.id = p.id AND l.xmin = p.version AND (SELECT count FROM locked) > 0
    RETURNING p.*
),

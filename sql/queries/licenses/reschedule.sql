-- Over one page of licenses, does what new settings ask for. A check that is further from its verdict than the interval
-- allows comes forward, but never into the past, which would eat into grace. A license whose verdict is about another
-- identity than the one that is wanted, or was given under other `products`, is checked again.
WITH page AS MATERIALIZED (
    SELECT license, s.*, s.store IS NOT NULL AND key_state <> 'typo' AND due_at > greatest(now(), verified_at + $interval) AS too_late,
        s.store IS NOT NULL AND valid IS NOT NULL AND num_nulls(a.client_domain, a.installation_id) > 0 AS lacks_identity,
        s.store IS NOT NULL AND valid IS NOT NULL AND NOT check_wanted AND (
            CASE WHEN valid THEN s.products IS NOT NULL AND (lower(product) = ANY (s.products)) IS NOT TRUE
                ELSE store_status = 'other_product' AND (lower(product) = ANY (s.products)) IS NOT FALSE END IS TRUE
            OR settings_refused OR (coalesce(a.client_domain, s.client_domain), coalesce(a.installation_id, s.installation_id)) <> (
                SELECT coalesce(client_domain, s.client_domain), coalesce(installation_id, s.installation_id) FROM entitled.licenses WHERE id = license
            )
        ) AS outdated
    FROM (SELECT * FROM entitled.access WHERE license > $after ORDER BY license LIMIT $limit) a,
        LATERAL (SELECT $settings::jsonb -> a.store) of_store (settings),
        jsonb_to_record(coalesce(settings, '{}')) AS s (store text, client_domain text, installation_id text, products text[])
), free AS MATERIALIZED (
    SELECT page.*, CASE WHEN too_late THEN greatest(now(), verified_at + $interval * (1 - $spread * random())) END AS at
    FROM page JOIN entitled.access a USING (license) WHERE too_late OR lacks_identity OR outdated
    FOR NO KEY UPDATE OF a SKIP LOCKED
), moved AS (
    UPDATE entitled.access a
    SET due_at = least(a.due_at, free.at), due_source = CASE WHEN too_late THEN 'sweep' ELSE due_source END,
        review_at = least(a.review_at, free.at, CASE WHEN outdated THEN now() END), check_wanted = check_wanted OR outdated,
        client_domain = coalesce(a.client_domain, free.client_domain), installation_id = coalesce(a.installation_id, free.installation_id)
    FROM free WHERE a.license = free.license
)
SELECT CASE WHEN count(*) = $limit THEN max(license) END AS more_after,
    count(*) FILTER (WHERE too_late OR lacks_identity OR outdated) > (SELECT count(*) FROM free) AS skipped_some
FROM page

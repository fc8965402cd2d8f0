-- Goes through one page of licenses, and requests a check of each license that a change of the settings affects. Such a
-- check does not start the license's grace.
--
-- A license that has a verdict is affected in three cases. First, its next check is planned for more than `interval`
-- after its verdict. Second, its verdict was given for a different domain or installation id than is now configured, or
-- the store has refused the configured values. Third, the present `products` setting would reverse its verdict.
WITH page AS MATERIALIZED (
    SELECT license, s.*,
        s.store IS NOT NULL AND valid IS NOT NULL AND num_nulls(a.client_domain, a.installation_id) > 0
            AS lacks_identity,
        s.store IS NOT NULL AND valid IS NOT NULL AND NOT check_wanted AND (
            due_at > greatest(now(), verified_at + $interval)
            OR CASE
                WHEN valid THEN s.products IS NOT NULL AND (lower(product) = ANY (s.products)) IS NOT TRUE
                ELSE store_status = 'other_product' AND (lower(product) = ANY (s.products)) IS NOT FALSE
            END IS TRUE
            OR settings_refused
            OR (coalesce(a.client_domain, s.client_domain), coalesce(a.installation_id, s.installation_id)) <> (
                SELECT coalesce(client_domain, s.client_domain), coalesce(installation_id, s.installation_id)
                FROM entitled.licenses WHERE id = license
            )
        ) AS outdated
    FROM (SELECT * FROM entitled.access WHERE license > $after ORDER BY license LIMIT $limit) a,
        LATERAL (SELECT $settings::jsonb -> a.store) of_store (settings),
        jsonb_to_record(coalesce(settings, '{}'))
            AS s (store text, client_domain text, installation_id text, products text[])
), free AS MATERIALIZED (
    SELECT page.* FROM page JOIN entitled.access a USING (license) WHERE lacks_identity OR outdated
    FOR NO KEY UPDATE OF a SKIP LOCKED
), requested AS (
    UPDATE entitled.access a
    SET check_wanted = check_wanted OR outdated,
        client_domain = coalesce(a.client_domain, free.client_domain),
        installation_id = coalesce(a.installation_id, free.installation_id)
    FROM free WHERE a.license = free.license
)
SELECT CASE WHEN count(*) = $limit THEN max(license) END AS more_after,
    count(*) FILTER (WHERE lacks_identity OR outdated) > (SELECT count(*) FROM free) AS skipped_some
FROM page

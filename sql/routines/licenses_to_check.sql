-- A license as a check needs to know it.
CREATE OR REPLACE VIEW entitled.licenses_to_check AS
SELECT l.id, l.store, l.license_key, l.client_domain, l.installation_id, l.license_id, l.subscription_id,
    a.generation, a.ids_version, a.valid, a.expires_at, a.doubtful_since, a.first_denied_at, a.webhook_at,
    CASE WHEN entitled.satisfies(a.verified_at, '-infinity') THEN a.verified_at END AS verified_at,
    a.last_error IS NOT NULL AS failing,
    CASE WHEN l.new_key_at > statement_timestamp() - interval '7 days' THEN l.new_key END AS new_key
FROM entitled.licenses l
JOIN entitled.access a ON a.license = l.id;

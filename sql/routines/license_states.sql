-- Shows each license with the values that depend on the time of reading, such as whether its grace has run out.
CREATE OR REPLACE VIEW entitled.license_states AS
SELECT
    l.id, l.store, l.license_id, l.subscription_id, l.account,
    why.reason IN ('valid', 'grace', 'override') AS entitled,
    why.reason,
    CASE
        WHEN a.valid AND a.grace IS NULL THEN NULL
        WHEN a.valid THEN greatest(a.due_at + a.grace, CASE WHEN is_.overridden THEN a.override_until END)
        WHEN is_.overridden THEN a.override_until
    END AS entitled_until,
    a.store_status, a.expires_at,
    CASE WHEN is_.overridden THEN coalesce(a.override_entitlements,
        CASE WHEN a.valid IS NOT TRUE THEN a.last_valid_entitlements END, a.entitlements)
        ELSE a.entitlements END AS entitlements,
    a.verified_at, is_.stale,
    CASE WHEN NOT a.valid THEN a.denied_since END AS denied_since,
    CASE WHEN NOT a.valid THEN a.last_valid_entitlements END AS last_valid_entitlements,
    greatest(a.verified_at, a.failed_at) AS asked_at, a.activation_ended_at, a.refused_at,
    CASE WHEN l.new_key_at > statement_timestamp() - interval '7 days' THEN
        CASE WHEN a.refused_at IS NULL THEN 'pending' ELSE 'refused' END
    END AS new_key,
    CASE WHEN is_.overridden THEN a.override_until END AS override_until,
    CASE WHEN is_.overridden THEN a.override_note END AS override_note,
    is_.overridden AND a.valid IS FALSE AS store_disagrees,
    a.due_at,
    CASE WHEN a.valid THEN a.due_at + a.grace END AS grace_ends_at,
    -- The next two columns are NULL unless the license has its own domain or installation id instead of the store's
    -- setting. For a valid license, they show the value that the store last accepted. For any other license, they show
    -- the value that was registered.
    CASE WHEN l.client_domain IS NOT NULL
        THEN coalesce(CASE WHEN a.valid THEN a.client_domain END, l.client_domain) END AS client_domain,
    CASE WHEN l.installation_id IS NOT NULL
        THEN coalesce(CASE WHEN a.valid THEN a.installation_id END, l.installation_id) END AS installation_id,
    l.has_subscription, l.created_at, a.last_error, a.last_answer,
    statement_timestamp() AS read_at,
    -- `license` has the same value as `id`, but comes from `access`. A query for one page should put its range
    -- condition on both columns. Postgres does not carry a range condition across a join, so with a condition on `id`
    -- alone it could read `access` from the start.
    a.license, a.review_at,
    a.valid IS NOT TRUE OR a.last_error IS NOT NULL OR a.override_until IS NOT NULL
        OR a.due_at < a.review_at AS exceptional,
    l.license_id_confirmed, l.subscription_id_confirmed, a.product, a.store_message,
    CASE WHEN a.activation_wanted_at IS NULL THEN a.activation ELSE '{"outcome": "not_tried"}' END AS activation
FROM entitled.licenses l
JOIN entitled.access a ON a.license = l.id
CROSS JOIN LATERAL (
    SELECT (a.override_until > statement_timestamp()) IS TRUE AS overridden,
        entitled.is_stale(a.due_at, a.grace, a.last_error) AS stale
) is_
CROSS JOIN LATERAL (SELECT entitled.reason(a.valid, a.due_at, a.grace, a.override_until, is_.stale) AS reason) why;

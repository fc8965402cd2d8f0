-- A license with all that follows from the time of reading. It falls due at its scheduled check, or at its
-- oldest event in `owed`. That is looked up directly, since planning the joins of `owed` would take most of a
-- read's time. `OFFSET 0` keeps the lookups from being repeated.
CREATE OR REPLACE VIEW entitled.license_states AS
SELECT
    l.id, l.store, l.license_id, l.subscription_id, l.account,
    is_.overridden OR why.reason IN ('valid', 'grace') AS entitled,
    why.reason,
    CASE
        WHEN a.valid AND a.grace IS NULL THEN NULL
        WHEN a.valid THEN greatest(due.at + a.grace, CASE WHEN is_.overridden THEN a.override_until END)
        WHEN is_.overridden THEN a.override_until
    END AS entitled_until,
    a.store_status, a.expires_at,
    CASE WHEN is_.overridden THEN coalesce(a.override_entitlements, a.last_valid_entitlements, a.entitlements)
        ELSE a.entitlements END AS entitlements,
    a.verified_at, is_.stale,
    CASE WHEN NOT a.valid THEN a.denied_since END AS denied_since,
    CASE WHEN NOT a.valid THEN a.last_valid_entitlements END AS last_valid_entitlements,
    a.lost_at, a.inactive_at, l.new_key_refused_at,
    CASE WHEN l.new_key_at > statement_timestamp() - interval '7 days' THEN
        CASE WHEN l.new_key_refused_at IS NULL THEN 'pending' ELSE 'refused' END
    END AS new_key,
    CASE WHEN is_.overridden THEN a.override_until END AS override_until,
    CASE WHEN is_.overridden THEN a.override_note END AS override_note,
    is_.overridden AND a.valid IS FALSE AS store_disagrees,
    due.at AS due_at,
    CASE WHEN a.valid THEN due.at + a.grace END AS grace_ends_at,
    l.client_domain, l.installation_id, l.has_subscription, l.created_at, a.last_error, a.last_answer,
    statement_timestamp() AS read_at
FROM entitled.licenses l
JOIN entitled.access a ON a.license = l.id
CROSS JOIN LATERAL (
    SELECT least(
        a.next_check_at,
        (SELECT i.created_at FROM entitled.webhook_inbox i
         WHERE (i.target_id, i.target_kind, i.trusted_store_id) = (l.license_id, 'license', l.store)
           AND i.processed_at IS NULL AND NOT entitled.satisfies(a.verified_at, i.created_at)
         ORDER BY i.created_at LIMIT 1),
        (SELECT (SELECT i.created_at FROM entitled.webhook_inbox i
                 WHERE (i.target_id, i.target_kind, i.trusted_store_id) = (s.subscription_id, 'subscription', l.store)
                   AND i.processed_at IS NULL AND NOT entitled.satisfies(a.verified_at, i.created_at)
                 ORDER BY i.created_at LIMIT 1)
         FROM entitled.subscriptions s WHERE s.license = l.id ORDER BY 1 LIMIT 1)
    ) AS at
    OFFSET 0
) due
CROSS JOIN LATERAL (
    SELECT (a.override_until > statement_timestamp()) IS TRUE AS overridden,
        entitled.is_stale(due.at, a.grace, a.last_error) AS stale
    OFFSET 0
) is_
CROSS JOIN LATERAL (SELECT entitled.reason(a.valid, due.at, a.grace, a.override_until, is_.stale) AS reason OFFSET 0) why;

-- Reads unfinished work and unsettled licenses, and only counts the others. The functions that it calls are
-- PARALLEL SAFE, so Postgres can share the large counts among its cores.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT unnest($configured)
), unfinished AS MATERIALIZED (
    -- `|| ''` keeps the grouping from choosing an index over all of history.
    SELECT trusted_store_id || '' AS store,
        count(*) FILTER (WHERE status <> 'failed') AS backlog,
        count(*) FILTER (WHERE status <> 'failed' AND background) AS background_backlog,
        min(created_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest,
        min(next_attempt_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest_due,
        count(*) FILTER (WHERE status = 'failed') AS failed,
        count(*) FILTER (WHERE target_kind IN ('license', 'subscription')) AS events
    FROM entitled.webhook_inbox WHERE processed_at IS NULL
    GROUP BY 1
), unresolved AS (
    SELECT trusted_store_id AS store, count(*) AS failed_unresolved FROM entitled.webhook_inbox i
    WHERE status = 'failed' AND EXISTS (SELECT FROM entitled.owed_by(i.trusted_store_id, i.target_kind, i.target_id, i.created_at) OFFSET 0) GROUP BY 1
), unsettled AS (
    SELECT store, count(*) FILTER (WHERE stale) AS stale,
        count(*) FILTER (WHERE reason = 'grace') AS grace,
        min(grace_ends_at) FILTER (WHERE reason = 'grace') AS access_until,
        count(*) FILTER (WHERE reason = 'grace' AND grace_ends_at < now() + interval '1 day') AS grace_ending,
        count(*) FILTER (WHERE reason = 'grace_expired') AS grace_expired,
        count(*) FILTER (WHERE reason = 'override') AS overridden,
        count(*) FILTER (WHERE reason = 'override' AND NOT valid) AS denied_overridden,
        count(*) FILTER (WHERE reason = 'override' AND valid IS NULL) AS unverified_overridden,
        count(*) FILTER (WHERE reason = 'override' AND lost_at IS NOT NULL) AS losses_overridden,
        min(override_until) FILTER (WHERE reason = 'override' AND lost_at IS NOT NULL) AS losses_overridden_until,
        count(*) FILTER (WHERE long_expired) AS long_expired,
        bool_or(valid AND last_error IS NOT NULL) AS doubts_a_valid_license
    FROM entitled.unsettled GROUP BY 1
), not_valid AS (
    SELECT store, coalesce(denied, 0) AS denied, coalesce(unverified, 0) AS unverified
    FROM (SELECT store, count(*) AS denied FROM entitled.access WHERE NOT valid GROUP BY 1) denied
    FULL JOIN (SELECT store, count(*) AS unverified FROM entitled.access WHERE valid IS NULL GROUP BY 1) unverified USING (store)
), without_ids AS (
    SELECT store, count(*) AS unreachable FROM entitled.licenses WHERE license_id IS NULL AND subscription_id IS NULL GROUP BY 1
), registered AS (
    SELECT store, count(*) AS licenses FROM entitled.licenses GROUP BY 1
)
SELECT store, store = ANY ($configured) AS configured, s.served_at,
    -- Instances report every minute.
    (s.served_at > now() - interval '3 minutes') IS TRUE AS served,
    s.paused_at, s.down_since, s.probe_at, s.last_fault AS last_error,
    (s.denials_unconfirmed AND doubts_a_valid_license) IS TRUE AS denials_unconfirmed,
    CASE WHEN s.distrusted_until > now() THEN s.distrusted_until END AS distrusted_until,
    s.last_webhook_at, s.last_verdict_at,
    licenses IS NOT NULL AS has_licenses, coalesce(unreachable, 0) AS unreachable_by_webhook,
    jsonb_build_object(
        'valid', coalesce(licenses, 0) - by_reason.denied - by_reason.unverified - coalesce(grace + grace_expired + overridden, 0),
        'grace', coalesce(grace, 0), 'grace_expired', coalesce(grace_expired, 0), 'override', coalesce(overridden, 0),
        'denied', by_reason.denied, 'unverified', by_reason.unverified
    ) AS licenses,
    CASE WHEN licenses = not_valid.denied + not_valid.unverified THEN NOT EXISTS (
        SELECT FROM entitled.access a WHERE a.store = names.store AND (NOT valid OR valid IS NULL) AND last_valid_entitlements IS NOT NULL
    ) ELSE false END AS never_valid,
    access_until, coalesce(long_expired, 0) AS long_expired, coalesce(losses_overridden, 0) AS losses_overridden, losses_overridden_until,
    losses.alarm, losses.since, losses.count, losses.store_status,
    coalesce(backlog, 0) AS backlog, coalesce(background_backlog, 0) AS background_backlog,
    greatest(0, extract(epoch FROM now() - oldest))::bigint AS backlog_age_seconds,
    greatest(0, extract(epoch FROM now() - oldest_due))::bigint AS overdue_seconds,
    coalesce(failed, 0) AS failed, coalesce(failed_unresolved, 0) AS failed_unresolved,
    coalesce(stale, 0) AS stale, coalesce(grace_ending, 0) AS grace_ending,
    coalesce(grace_expired, 0) AS grace_expired,
    -- As in the view `unsettled`.
    (events > 0 AND sum(events) OVER () > 20000) IS TRUE AS undercounted
FROM names
LEFT JOIN entitled.stores s USING (store)
LEFT JOIN unfinished USING (store)
LEFT JOIN unresolved USING (store)
LEFT JOIN unsettled USING (store)
LEFT JOIN not_valid USING (store)
LEFT JOIN registered USING (store)
LEFT JOIN without_ids USING (store)
LEFT JOIN entitled.losses($loss_share) losses USING (store)
CROSS JOIN LATERAL (
    SELECT coalesce(denied, 0) - coalesce(denied_overridden, 0) AS denied,
        coalesce(unverified, 0) - coalesce(unverified_overridden, 0) AS unverified
) by_reason
ORDER BY store

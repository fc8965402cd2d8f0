-- Reads only unfinished work and unsettled licenses, so its cost follows neither licenses nor history.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT unnest($configured)
), unfinished AS MATERIALIZED (
    SELECT trusted_store_id AS store,
        count(*) FILTER (WHERE status <> 'failed') AS backlog,
        count(*) FILTER (WHERE status <> 'failed' AND background) AS background_backlog,
        min(created_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest,
        min(next_attempt_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest_due,
        count(*) FILTER (WHERE status = 'failed') AS failed,
        count(*) FILTER (WHERE target_kind IN ('license', 'subscription')) AS events
    -- `OFFSET 0` keeps the grouping from choosing an index over all of history.
    FROM (SELECT trusted_store_id, status, background, target_kind, created_at, next_attempt_at
          FROM entitled.webhook_inbox WHERE processed_at IS NULL OFFSET 0) i
    GROUP BY 1
), unresolved AS (
    SELECT trusted_store_id AS store, count(*) AS failed_unresolved FROM entitled.webhook_inbox i
    WHERE status = 'failed' AND EXISTS (SELECT FROM entitled.owed WHERE inbox_id = i.id OFFSET 0) GROUP BY 1
), unsettled AS (
    SELECT store, count(*) FILTER (WHERE stale) AS stale,
        count(*) FILTER (WHERE reason = 'grace' AND grace_ends_at < now() + interval '1 day') AS grace_ending,
        count(*) FILTER (WHERE reason = 'grace_expired') AS grace_expired,
        bool_or(valid AND last_error IS NOT NULL) AS doubts_a_valid_license
    FROM entitled.unsettled GROUP BY 1
)
SELECT store, store = ANY ($configured) AS configured, s.served_at,
    -- Instances report every minute.
    (s.served_at > now() - interval '3 minutes') IS TRUE AS served,
    s.paused_at, s.down_since, s.probe_at, s.last_fault AS last_error,
    (s.denials_unconfirmed AND doubts_a_valid_license) IS TRUE AS denials_unconfirmed,
    CASE WHEN s.distrusted_until > now() THEN s.distrusted_until END AS distrusted_until,
    s.last_webhook_at, s.last_verdict_at,
    EXISTS (SELECT FROM entitled.licenses l WHERE l.store = names.store OFFSET 0) AS has_licenses,
    coalesce(backlog, 0) AS backlog, coalesce(background_backlog, 0) AS background_backlog,
    greatest(0, extract(epoch FROM now() - oldest))::bigint AS backlog_age_seconds,
    greatest(0, extract(epoch FROM now() - oldest_due))::bigint AS overdue_seconds,
    coalesce(failed, 0) AS failed, coalesce(failed_unresolved, 0) AS failed_unresolved,
    coalesce(stale, 0) AS stale, coalesce(grace_ending, 0) AS grace_ending,
    coalesce(grace_expired, 0) AS grace_expired,
    -- As in the view `unsettled`.
    (events > 0 AND sum(events) OVER () > 50000) IS TRUE AS undercounted
FROM names
LEFT JOIN entitled.stores s USING (store)
LEFT JOIN unfinished USING (store)
LEFT JOIN unresolved USING (store)
LEFT JOIN unsettled USING (store)
ORDER BY store

-- Reads only unfinished work, so its cost does not follow licenses or history. $1 names the
-- configured stores; $2 caps, for each store, how many licenses are examined for staleness.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT unnest($1)
), unfinished AS MATERIALIZED (
    SELECT trusted_store_id AS store,
        count(*) FILTER (WHERE status <> 'failed') AS backlog,
        count(*) FILTER (WHERE status <> 'failed' AND background) AS background_backlog,
        min(created_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest,
        min(next_attempt_at) FILTER (WHERE status <> 'failed' AND NOT background) AS oldest_due,
        count(*) FILTER (WHERE status = 'failed') AS failed,
        count(*) FILTER (WHERE status = 'failed' AND EXISTS (
            SELECT FROM entitled.targets(i.trusted_store_id, i.target_kind, i.target_id) l
            WHERE (l.verified_at > i.created_at) IS NOT TRUE
        )) AS failed_unresolved,
        min(created_at) < now() - $3 AS has_old_rows
    FROM entitled.webhook_inbox i WHERE processed_at IS NULL GROUP BY 1
), suspects AS (
    SELECT l.id FROM names,
        LATERAL (SELECT id FROM entitled.licenses WHERE store = names.store AND last_error IS NOT NULL LIMIT $2) l
    UNION
    SELECT l.id FROM unfinished u,
        LATERAL (SELECT DISTINCT target_id, target_kind FROM entitled.webhook_inbox
                 WHERE u.has_old_rows AND processed_at IS NULL AND trusted_store_id = u.store
                   AND created_at < now() - $3 LIMIT $2) i,
        entitled.targets(u.store, i.target_kind, i.target_id) l
    UNION
    (SELECT id FROM entitled.licenses WHERE sweep_at < now() - $3 LIMIT $2)
    UNION
    (SELECT id FROM entitled.licenses WHERE settle_at < now() - $3 LIMIT $2)
), stale AS (
    SELECT s.store, count(*) AS stale,
        count(*) FILTER (WHERE reason = 'grace' AND entitled_until < now() + interval '1 day') AS grace_ending,
        count(*) FILTER (WHERE reason = 'grace_expired') AS grace_expired
    FROM suspects, LATERAL (SELECT * FROM entitled.license_states WHERE id = suspects.id OFFSET 0) s
    WHERE s.stale GROUP BY 1
)
SELECT store, store = ANY ($1) AS configured, s.served_at, s.paused_at, s.down_since, s.probe_at,
    s.last_fault AS last_error,
    coalesce(s.denials_unconfirmed, false) AS denials_unconfirmed, s.last_webhook_at, s.last_verdict_at,
    EXISTS (SELECT FROM entitled.licenses l WHERE l.store = names.store) AS has_licenses,
    coalesce(backlog, 0) AS backlog, coalesce(background_backlog, 0) AS background_backlog,
    greatest(0, extract(epoch FROM now() - oldest))::bigint AS backlog_age_seconds,
    greatest(0, extract(epoch FROM now() - oldest_due))::bigint AS overdue_seconds,
    coalesce(failed, 0) AS failed, coalesce(failed_unresolved, 0) AS failed_unresolved,
    coalesce(stale, 0) AS stale, coalesce(grace_ending, 0) AS grace_ending,
    coalesce(grace_expired, 0) AS grace_expired
FROM names
LEFT JOIN entitled.stores s USING (store)
LEFT JOIN unfinished USING (store)
LEFT JOIN stale USING (store)
ORDER BY store

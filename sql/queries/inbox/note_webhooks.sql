-- Writes one batch of webhooks on the licenses that they name. A license without a verdict since falls due, which starts
-- its grace, and one with a verdict is followed up. A webhook is noted once all its licenses show it.
WITH webhooks AS MATERIALIZED (
    SELECT trusted_store_id AS store, target_kind AS kind, target_id AS target, array_agg(id) AS ids,
        min(created_at) AS first, max(created_at) AS last
    FROM (SELECT * FROM entitled.webhook_inbox WHERE NOT noted AND created_at BETWEEN $low_water AND now() - $delay
          ORDER BY created_at LIMIT $limit) oldest
    GROUP BY 1, 2, 3
), behind AS MATERIALIZED (
    SELECT w.ids[1] AS webhook, n.license, w.first, w.last
    FROM webhooks w, LATERAL (SELECT * FROM entitled.named_licenses(w.store, w.kind, w.target) OFFSET 0) n
    WHERE (SELECT (webhook_at >= w.last) IS NOT TRUE FROM entitled.access WHERE license = n.license)
), free AS MATERIALIZED (
    SELECT license, b.last, CASE WHEN verified_at > b.last THEN 'settle' ELSE 'sweep' END AS source, CASE
        WHEN verified_at > b.last THEN greatest(now(), entitled.follow_up_at(b.last, verified_at, $settle))
        WHEN verified_at > b.first THEN b.last
        ELSE b.first
    END AS due_at
    FROM (SELECT license, min(first) AS first, max(last) AS last FROM behind GROUP BY 1) b JOIN entitled.access a USING (license)
    LIMIT 10 * $limit FOR NO KEY UPDATE OF a SKIP LOCKED
), written AS (
    UPDATE entitled.access a
    SET webhook_at = greatest(a.webhook_at, f.last), expecting_since = greatest(a.expecting_since, f.last),
        due_at = least(a.due_at, f.due_at), due_source = CASE WHEN f.due_at < a.due_at THEN f.source ELSE a.due_source END,
        -- An unanswered webhook's own row has the first try.
        review_at = least(a.review_at, f.due_at + CASE f.source WHEN 'sweep' THEN least($review_interval, a.grace) ELSE '0' END)
    FROM free f WHERE a.license = f.license
), noted AS (
    UPDATE entitled.webhook_inbox SET noted = true
    WHERE id = ANY (ARRAY(
        SELECT id FROM entitled.webhook_inbox WHERE id = ANY (ARRAY(
            SELECT unnest(ids) FROM webhooks
            WHERE ids[1] NOT IN (SELECT webhook FROM behind WHERE license NOT IN (SELECT license FROM free))
        ))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
)
SELECT greatest((SELECT count(*) FROM free), (SELECT count(*) FROM noted))

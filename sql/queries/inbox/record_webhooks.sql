-- sql/README.md explains the planner hints in this file.
-- For one batch of webhooks, copies each webhook's time of arrival into `webhook_at` of the licenses that the webhook
-- names. `schedule` plans further checks from that time. It makes no difference whether the webhook's inbox row is
-- already done.
--
-- A license that another transaction has locked is skipped. The webhook's `recorded_on_licenses` then stays false, so
-- that a later run tries again.
WITH webhooks AS MATERIALIZED (
    SELECT trusted_store_id AS store, target_kind AS kind, target_id AS target, array_agg(id) AS ids,
        min(created_at) AS first, max(created_at) AS last
    FROM (
        SELECT * FROM entitled.webhook_inbox
        WHERE NOT recorded_on_licenses AND created_at BETWEEN $low_water AND now() - $delay
        ORDER BY created_at LIMIT $limit
    ) oldest
    GROUP BY 1, 2, 3
), behind AS MATERIALIZED (
    SELECT w.ids[1] AS webhook, n.license, w.first, w.last
    FROM webhooks w, LATERAL (SELECT * FROM entitled.named_licenses(w.store, w.kind, w.target) OFFSET 0) n
    WHERE (SELECT (webhook_at >= w.last) IS NOT TRUE FROM entitled.access WHERE license = n.license)
), free AS MATERIALIZED (
    SELECT license, b.last, CASE
        WHEN verified_at > b.last THEN NULL WHEN verified_at > b.first THEN b.last ELSE b.first
    END AS oldest_unanswered
    FROM (SELECT license, min(first) AS first, max(last) AS last FROM behind GROUP BY 1) b
    JOIN entitled.access a USING (license)
    LIMIT 10 * $limit FOR NO KEY UPDATE OF a SKIP LOCKED
), written AS (
    UPDATE entitled.access a
    SET webhook_at = greatest(a.webhook_at, f.last),
        -- Grace runs from the time when a license became due. If the license was due before this webhook, keep the
        -- earlier time, so that the webhook does not lengthen grace.
        owed_since = CASE WHEN f.oldest_unanswered IS NULL THEN a.owed_since
            ELSE least(a.due_at, f.oldest_unanswered) END
    FROM free f WHERE a.license = f.license
), flagged AS (
    UPDATE entitled.webhook_inbox SET recorded_on_licenses = true
    WHERE id = ANY (ARRAY(
        SELECT id FROM entitled.webhook_inbox WHERE id = ANY (ARRAY(
            SELECT unnest(ids) FROM webhooks
            WHERE ids[1] NOT IN (SELECT webhook FROM behind WHERE license NOT IN (SELECT license FROM free))
        ))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
)
SELECT greatest((SELECT count(*) FROM free), (SELECT count(*) FROM flagged))

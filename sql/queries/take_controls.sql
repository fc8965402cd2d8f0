-- The licenses to ask about before a bare denial of $2 is believed: at most $4, and none when the
-- denial needs no control. $3 is when the denied check began.
WITH denied AS (
    SELECT l.*, s.last_asked_license AS start
    FROM entitled.licenses l, entitled.stores s
    WHERE l.id = $2 AND l.valid AND s.store = $1
), unsatisfied AS (
    SELECT i.id, i.prompted_by
    FROM denied d
    CROSS JOIN LATERAL (VALUES (d.id, 'own'), (d.license_id, 'license'), (d.subscription_id, 'subscription')) t (id, kind)
    JOIN entitled.webhook_inbox i ON (i.target_id, i.target_kind, i.trusted_store_id) = (t.id, t.kind, $1)
    WHERE i.processed_at IS NULL AND i.created_at >= d.verified_at AND i.created_at < $3
), prompts AS (
    -- A settle stands for the webhook that asked for it.
    SELECT coalesce(bool_or(forced OR event_type = 'license.revoked'), false) AS expected,
        coalesce(bool_or(target_kind = 'subscription'), false) AS whole_subscription
    FROM entitled.webhook_inbox
    WHERE id = ANY (ARRAY(SELECT coalesce(prompted_by, id) FROM unsatisfied))
), strangers AS (
    SELECT l.* FROM denied d CROSS JOIN LATERAL (
        (SELECT * FROM entitled.licenses WHERE store = $1 AND id > d.start AND id <> d.id AND valid
            AND (subscription_id = d.subscription_id) IS NOT TRUE ORDER BY id LIMIT $4)
        UNION ALL
        (SELECT * FROM entitled.licenses WHERE store = $1 AND id <= d.start AND id <> d.id AND valid
            AND (subscription_id = d.subscription_id) IS NOT TRUE ORDER BY id LIMIT $4)
        LIMIT $4
    ) l
), siblings AS (
    SELECT l.* FROM denied d
    JOIN entitled.licenses l ON l.store = $1 AND l.subscription_id = d.subscription_id AND l.id <> d.id AND l.valid
    WHERE EXISTS (SELECT FROM strangers) OR NOT (SELECT whole_subscription FROM prompts)
    ORDER BY l.id <= d.start, l.id
    LIMIT $4
), controls AS (
    SELECT *, row_number() OVER () AS turn
    FROM (SELECT * FROM strangers UNION ALL SELECT * FROM siblings LIMIT $4) chosen
    WHERE NOT (SELECT expected FROM prompts)
), rotated AS (
    UPDATE entitled.stores s SET last_asked_license = c.id FROM controls c WHERE s.store = $1 AND c.turn = 1
)
SELECT id, generation, license_key, client_domain, installation_id, license_id, subscription_id,
    valid, expires_at, doubtful_since, verified_at, settle_at
FROM controls
ORDER BY turn

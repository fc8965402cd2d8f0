-- Which unfinished rows are unsatisfied, and for which licenses. A pass and an account's other
-- licenses are only guesses, so they owe nothing and start no grace.
CREATE OR REPLACE VIEW entitled.owed AS
SELECT about.*
FROM (
    SELECT l.id AS license, 'own' AS through, i.id AS inbox_id, i.source, i.status, i.background, i.created_at
    FROM entitled.licenses l
    JOIN entitled.webhook_inbox i ON (i.target_id, i.target_kind, i.trusted_store_id) = (l.id, 'own', l.store)
    WHERE i.processed_at IS NULL
    UNION ALL
    SELECT l.id, 'store id', i.id, i.source, i.status, i.background, i.created_at
    FROM entitled.licenses l
    JOIN entitled.webhook_inbox i ON (i.target_id, i.target_kind, i.trusted_store_id) = (l.license_id, 'license', l.store)
    WHERE i.processed_at IS NULL
    UNION ALL
    SELECT s.license, 'store id', i.id, i.source, i.status, i.background, i.created_at
    FROM entitled.subscriptions s
    JOIN entitled.webhook_inbox i
        ON (i.target_id, i.target_kind, i.trusted_store_id) = (s.subscription_id, 'subscription', s.store)
    WHERE i.processed_at IS NULL
) about
JOIN entitled.access a USING (license)
WHERE NOT entitled.satisfies(a.verified_at, about.created_at);

-- The same, from an unfinished row's own columns. To find the row again by its id in the view, Postgres scans every
-- unfinished row whenever its last analysis saw none, which is the usual state of a healthy inbox.
CREATE OR REPLACE FUNCTION entitled.owed_by(of_store text, kind text, target bigint, asked_at timestamptz)
RETURNS TABLE (license bigint)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT about.license
    FROM (
        SELECT target AS license WHERE kind = 'own'
        UNION ALL
        SELECT id FROM entitled.licenses WHERE kind = 'license' AND license_id = target AND store = of_store
        UNION ALL
        SELECT s.license FROM entitled.subscriptions s WHERE kind = 'subscription' AND subscription_id = target AND store = of_store
    ) about
    JOIN entitled.access a ON a.license = about.license
    WHERE NOT entitled.satisfies(a.verified_at, asked_at)
$$;

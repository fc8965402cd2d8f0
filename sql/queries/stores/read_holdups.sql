-- What stands between the waiting checks of these licenses or events and their stores.
SELECT store, paused_at, probe_at, throttled, next_attempt_at,
    EXISTS (SELECT FROM entitled.instances WHERE store = ANY (stores) AND NOT stopped AND seen_at > now() - interval '3 minutes') AS served
FROM entitled.stores JOIN (
    SELECT store, coalesce(min(next_attempt_at), now()) AS next_attempt_at FROM (
        SELECT trusted_store_id, next_attempt_at FROM entitled.webhook_inbox
        WHERE status IN ('pending', 'processing') AND id = ANY ($events || ARRAY(
            SELECT id FROM entitled.webhook_inbox WHERE outcome IS NULL AND target_kind = 'own' AND target_id = ANY ($licenses)
        ))
        UNION ALL
        SELECT store, NULL FROM entitled.access WHERE license = ANY ($licenses) AND due_at <= now()
    ) waiting (store, next_attempt_at)
    GROUP BY 1
) waiting USING (store)
ORDER BY 1

-- Returns the facts that explain why checks of the given licenses or events are still waiting, with one row for each
-- store. For example, the store may be paused or down, or no running instance may be configured for it.
SELECT store, paused_at, CASE WHEN entitled.holds_calls(stores) THEN probe_at END AS probe_at, throttled,
    next_attempt_at, coalesce(last_fault, last_error) AS last_error,
    EXISTS (SELECT FROM entitled.instances
            WHERE store = ANY (stores) AND NOT stopped AND seen_at > now() - interval '3 minutes') AS served
FROM entitled.stores JOIN (
    SELECT store, coalesce(min(next_attempt_at), min(review_at), now()) AS next_attempt_at,
        max(last_error) AS last_error
    FROM (
        SELECT trusted_store_id, next_attempt_at, NULL, last_error FROM entitled.webhook_inbox
        WHERE status IN ('pending', 'processing') AND id = ANY ($events || ARRAY(
            SELECT id FROM entitled.webhook_inbox
            WHERE outcome IS NULL AND target_kind = 'own' AND target_id = ANY ($licenses)
        ))
        UNION ALL
        SELECT store, NULL, CASE WHEN last_error IS NOT NULL THEN review_at END, last_error FROM entitled.access
        WHERE license = ANY ($licenses) AND (due_at <= now() OR last_error IS NOT NULL)
    ) waiting (store, next_attempt_at, review_at, last_error)
    GROUP BY 1
) waiting USING (store)
ORDER BY 1

-- What stands between the waiting checks of these licenses or events and their stores.
SELECT s.store, paused_at, probe_at, (served_at > now() - interval '3 minutes') IS TRUE AS served, waiting.next_attempt_at
FROM (
    SELECT trusted_store_id, min(next_attempt_at) AS next_attempt_at FROM entitled.webhook_inbox
    WHERE status IN ('pending', 'processing') AND id = ANY ($events || ARRAY(
        SELECT inbox_id FROM unnest($licenses) id, LATERAL (SELECT inbox_id FROM entitled.owed WHERE license = id LIMIT 100) owed
    ))
    GROUP BY 1
) waiting
JOIN entitled.stores s ON s.store = waiting.trusted_store_id
ORDER BY 1

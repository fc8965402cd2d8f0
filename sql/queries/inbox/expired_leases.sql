-- A lease from the future, as after the clock has stepped back, is first cut to its length.
WITH shortened AS (
    UPDATE entitled.webhook_inbox SET lease_expires_at = now() + $lease
    WHERE status = 'processing' AND lease_expires_at > now() + 2 * $lease
)
SELECT id AS event, lease_token AS token, attempts, lane
FROM entitled.webhook_inbox
WHERE status = 'processing' AND lease_expires_at <= statement_timestamp()
ORDER BY lease_expires_at
LIMIT $limit

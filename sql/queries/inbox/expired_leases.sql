SELECT id AS event, lease_token AS token, attempts, background, source
FROM entitled.webhook_inbox
WHERE status = 'processing' AND lease_expires_at <= statement_timestamp()
ORDER BY lease_expires_at
LIMIT $limit

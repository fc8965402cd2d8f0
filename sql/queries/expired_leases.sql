SELECT id, lease_token AS token, attempts, background
FROM entitled.webhook_inbox
WHERE status = 'processing' AND lease_expires_at <= statement_timestamp()
ORDER BY lease_expires_at
LIMIT $1

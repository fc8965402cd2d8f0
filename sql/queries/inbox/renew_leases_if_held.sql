-- Extends the given leases on inbox rows, unless they have expired. A row that another transaction has locked is
-- skipped, because that transaction is usually ending the lease. If it is not, the next renewal extends the lease.
WITH held AS MATERIALIZED (
    SELECT i.id
    FROM unnest($events, $tokens) AS lease (id, token)
    JOIN entitled.webhook_inbox i ON i.id = lease.id AND i.lease_token = lease.token
    WHERE i.lease_expires_at > clock_timestamp()
    FOR UPDATE OF i SKIP LOCKED
)
UPDATE entitled.webhook_inbox
SET lease_expires_at = clock_timestamp() + $lease
WHERE id = ANY (ARRAY(SELECT id FROM held))

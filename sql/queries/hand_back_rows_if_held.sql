-- Spends no attempt. A fan-out that had its turn goes to the back; any other row keeps its place.
UPDATE entitled.webhook_inbox i
SET status = 'pending', lease_token = NULL, lease_expires_at = NULL,
    next_attempt_at = CASE WHEN h.fan_out_after IS NULL THEN i.next_attempt_at ELSE statement_timestamp() END,
    fan_out_after = coalesce(h.fan_out_after, i.fan_out_after),
    fan_out_fault = coalesce(h.fan_out_fault, i.fan_out_fault)
FROM unnest($1, $2, $3, $4) AS h (id, token, fan_out_after, fan_out_fault)
WHERE i.id = h.id AND i.lease_token = h.token AND i.lease_expires_at > clock_timestamp()

-- Spends no attempt. A row that has advanced goes to the back, and one that was not tried keeps its place.
UPDATE entitled.webhook_inbox i
SET status = 'pending', lease_token = NULL, lease_expires_at = NULL,
    next_attempt_at = CASE WHEN h.after IS NULL THEN i.next_attempt_at ELSE statement_timestamp() END,
    fan_out_after = coalesce(h.after, i.fan_out_after),
    fan_out_fault = coalesce(h.fault, i.fan_out_fault),
    calls = coalesce(h.calls, i.calls)
FROM unnest($events, $tokens, $afters, $faults, $calls) AS h (id, token, after, fault, calls)
WHERE i.id = h.id AND i.lease_token = h.token AND i.lease_expires_at > clock_timestamp()

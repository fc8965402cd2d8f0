-- Mends one batch of the times that are from before the clock stepped back. Such a verdict would answer every webhook
-- until the clock caught up, so it is dated before any webhook that has come since, and its license is checked again.
WITH soon AS (
    SELECT statement_timestamp() + interval '1 second' AS at
), licenses AS (
    UPDATE entitled.access
    SET verified_at = CASE WHEN verified_at > now() THEN now() - interval '2 minutes' ELSE verified_at END,
        webhook_at = CASE WHEN webhook_at > now() THEN now() ELSE webhook_at END,
        expecting_since = CASE WHEN expecting_since > now() THEN now() ELSE expecting_since END,
        due_at = CASE WHEN valid IS NULL THEN least(due_at, now()) ELSE due_at END,
        first_denied_at = NULL, check_wanted = true, review_at = least(review_at, now())
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.access WHERE greatest(coalesce(verified_at, CASE WHEN key_state <> 'typo' THEN due_at END), webhook_at, first_denied_at) > (SELECT at FROM soon)
        LIMIT $limit FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING license
), events AS (
    UPDATE entitled.webhook_inbox
    SET created_at = least(created_at, now()), next_attempt_at = least(next_attempt_at, now()),
        deadline = CASE WHEN background THEN deadline ELSE least(deadline, now()) END,
        lease_expires_at = CASE WHEN status = 'processing' THEN least(lease_expires_at, now() + $lease) END
    WHERE id = ANY (ARRAY(
        SELECT id FROM entitled.webhook_inbox
        WHERE (processed_at IS NULL OR NOT noted) AND greatest(created_at, lease_expires_at - 2 * $lease) > (SELECT at FROM soon)
        LIMIT $limit FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
), unmapped AS (
    UPDATE entitled.unmapped_events SET latest_at = now(), rests_until = now(), due_at = now() WHERE latest_at > (SELECT at FROM soon)
)
SELECT greatest((SELECT count(*) FROM licenses), (SELECT count(*) FROM events))

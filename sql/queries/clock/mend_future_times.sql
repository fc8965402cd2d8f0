-- Corrects one batch of stored times that lie in the future because the system clock has been set back.
--
-- A webhook causes no check if the license's verdict is newer than the webhook. A verdict dated in the future would
-- therefore suppress these checks until the clock caught up. Such a verdict is redated to two minutes ago, so that it
-- is older than the webhooks that have arrived since the clock changed. Its license is also checked again.
WITH soon AS (
    SELECT statement_timestamp() + interval '1 second' AS at
), licenses AS (
    UPDATE entitled.access
    SET verified_at = CASE WHEN verified_at > now() THEN now() - interval '2 minutes' ELSE verified_at END,
        owed_since = CASE WHEN owed_since > now() THEN now() ELSE owed_since END,
        excused_until = CASE WHEN excused_until > now() THEN now() ELSE excused_until END,
        webhook_at = CASE WHEN webhook_at > now() THEN now() ELSE webhook_at END,
        pasted_at = CASE WHEN pasted_at > now() THEN now() ELSE pasted_at END,
        unmapped_at = CASE WHEN unmapped_at > now() THEN now() ELSE unmapped_at END,
        activation_wanted_at = CASE WHEN activation_wanted_at > now() THEN now() ELSE activation_wanted_at END,
        denied_since = CASE WHEN denied_since > now() THEN now() ELSE denied_since END,
        failing_since = CASE WHEN failing_since > now() THEN now() ELSE failing_since END,
        failed_at = CASE WHEN failed_at > now() THEN now() ELSE failed_at END,
        first_denied_at = NULL, reviewed_at = NULL, check_wanted = true
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.access
        WHERE greatest(
            coalesce(verified_at, owed_since), webhook_at, pasted_at, unmapped_at, failed_at, first_denied_at,
            activation_wanted_at, reviewed_at, excused_until
        ) > (SELECT at FROM soon)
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
        WHERE (processed_at IS NULL OR NOT recorded_on_licenses)
          AND greatest(created_at, lease_expires_at - 2 * $lease) > (SELECT at FROM soon)
        LIMIT $limit FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
), unmapped AS (
    UPDATE entitled.unmapped_events
    SET license_event_at = CASE WHEN license_event_at > now() THEN now() ELSE license_event_at END,
        subscription_event_at = CASE WHEN subscription_event_at > now() THEN now() ELSE subscription_event_at END,
        round_began_at = NULL, after = 0, rests_until = now(), due_at = now()
    WHERE greatest(license_event_at, subscription_event_at, round_began_at) > (SELECT at FROM soon)
)
SELECT greatest((SELECT count(*) FROM licenses), (SELECT count(*) FROM events))

-- $6 says whether the leases have run out: a holder acts only before that, a rescuer only after.
-- A sweep's retries close in on the end of its license's grace, no closer together than $7, so that
-- no long backoff locks a customer out of a store that has recovered.
WITH spent AS (
    UPDATE entitled.webhook_inbox i
    SET status = CASE WHEN f.last THEN 'failed' ELSE 'pending' END,
        attempts = i.attempts + 1, last_error = f.cause,
        next_attempt_at = clock_timestamp() + least(f.delay, (
            SELECT greatest($7, (grace_ends_at - now()) / 2, (now() - grace_ends_at) / 2)
            FROM entitled.license_states WHERE i.background AND id = i.target_id AND grace_ends_at IS NOT NULL
        )),
        lease_token = NULL, lease_expires_at = NULL, fan_out_after = 0, fan_out_fault = NULL
    FROM unnest($1, $2, $3, $4, $5) AS f (id, token, cause, delay, last)
    WHERE i.id = f.id AND i.lease_token = f.token AND (i.lease_expires_at <= clock_timestamp()) = $6
    RETURNING i.*
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action, detail)
    SELECT trusted_store_id, id, CASE status WHEN 'failed' THEN 'failed' ELSE 'retry' END,
        format('attempt %s: %s', attempts, last_error)
    FROM spent WHERE NOT background
), left_with_a_sweep AS (
    -- It takes up the backoff where the failed row left off.
    INSERT INTO entitled.webhook_inbox AS open
        (trusted_store_id, event_type, source, background, target_kind, target_id, attempts, next_attempt_at)
    SELECT DISTINCT ON (l.id) l.store, 'sweep', 'sweep', true, 'own', l.id, s.attempts, s.next_attempt_at
    FROM spent s, entitled.targets(s.trusted_store_id, s.target_kind, s.target_id) l
    WHERE s.status = 'failed' AND (l.verified_at > s.created_at) IS NOT TRUE
      AND l.id NOT IN (SELECT target_id FROM spent WHERE background)
    ORDER BY l.id
    ON CONFLICT (target_id) WHERE background AND outcome IS NULL DO UPDATE
    SET created_at = excluded.created_at, next_attempt_at = least(open.next_attempt_at, excluded.next_attempt_at)
    WHERE open.status = 'pending'
)
SELECT trusted_store_id AS store, event_id, attempts, last_error AS cause, status = 'failed' AS failed,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id
FROM spent

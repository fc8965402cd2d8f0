-- A holder acts only before its lease has run out, and a rescuer only after. A sweep's retries close in on the
-- end of its license's grace, so that no long backoff locks a customer out of a store that has recovered.
WITH spent AS (
    UPDATE entitled.webhook_inbox i
    SET status = CASE WHEN f.last THEN 'failed' ELSE 'pending' END,
        attempts = i.attempts + 1, last_error = f.cause,
        next_attempt_at = clock_timestamp() + least(f.delay, (
            SELECT greatest($shortest_wait, (grace_ends_at - now()) / 2, (now() - grace_ends_at) / 2)
            FROM entitled.license_states
            WHERE i.background AND i.target_kind = 'own' AND id = i.target_id AND grace_ends_at IS NOT NULL
        )),
        lease_token = NULL, lease_expires_at = NULL,
        -- A lost lease says nothing about the turns before it.
        fan_out_after = CASE WHEN $leases_expired AND NOT f.last THEN i.fan_out_after ELSE 0 END,
        fan_out_fault = CASE WHEN $leases_expired AND NOT f.last THEN i.fan_out_fault END
    FROM unnest($events, $tokens, $causes, $delays, $lasts) AS f (id, token, cause, delay, last)
    WHERE i.id = f.id AND i.lease_token = f.token AND (i.lease_expires_at <= clock_timestamp()) = $leases_expired
    RETURNING i.*
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action, detail)
    SELECT trusted_store_id, id, CASE status WHEN 'failed' THEN 'failed' ELSE 'retry' END,
        format('attempt %s: %s', attempts, last_error)
    FROM spent WHERE NOT background
), successors AS (
    -- One background row takes up what a failed row is owed, and its backoff, however many licenses that is.
    SELECT DISTINCT ON (s.trusted_store_id, kind, target) entitled.ask(
        s.trusted_store_id, target, 'sweep', kind => kind, forced => s.forced, prompted_by => coalesce(s.prompted_by, s.id),
        since => s.created_at, not_before => s.next_attempt_at, attempts => s.attempts
    ) AS ask
    FROM spent s, LATERAL (
        SELECT 'subscription' AS kind, s.target_id AS target WHERE s.target_kind = 'subscription'
        UNION ALL
        SELECT 'own', license FROM entitled.targets(s.trusted_store_id, s.target_kind, s.target_id, 0, 1)
        WHERE s.target_kind <> 'subscription'
    ) about
    WHERE s.status = 'failed'
    ORDER BY s.trusted_store_id, kind, target, s.created_at DESC
)
SELECT trusted_store_id AS store, event_id, attempts, last_error AS cause, status = 'failed' AS failed,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id,
    (SELECT count(*) FROM entitled.enqueue((SELECT array_agg(ask) FROM successors))) AS successors
FROM spent

-- Counts a failed attempt on each given inbox row, and either schedules the row's retry or marks the row `failed`.
-- The holder of a lease may count an attempt only before the lease expires. An instance that takes back abandoned rows
-- may count an attempt only after the lease has expired. The two therefore never both count the same attempt.
-- No row is marked `failed` while its store calls every key unknown (`denials_unconfirmed`), so that a fault of the
-- whole store does not make its events fail.
WITH spent AS (
    UPDATE entitled.webhook_inbox i
    SET status = CASE
            WHEN f.last
             AND (SELECT denials_unconfirmed FROM entitled.stores WHERE store = i.trusted_store_id) IS NOT TRUE
            THEN 'failed' ELSE 'pending'
        END,
        attempts = i.attempts + 1, last_error = f.cause, lease_token = NULL, lease_expires_at = NULL,
        next_attempt_at = greatest(f.not_before, clock_timestamp() + f.delay)
    FROM unnest($events, $tokens, $causes, $delays, $not_befores, $lasts)
        AS f (id, token, cause, delay, not_before, last)
    WHERE i.id = f.id AND i.lease_token = f.token AND (i.lease_expires_at <= clock_timestamp()) = $leases_expired
    RETURNING i.*
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action, detail)
    SELECT trusted_store_id, id, CASE status WHEN 'failed' THEN 'failed' ELSE 'retry' END,
        format('attempt %s: %s', attempts, last_error)
    FROM spent WHERE status = 'failed' OR NOT background
), not_asked AS (
    -- If a row fails because its leases kept expiring, some of its licenses may not have been checked at all. These
    -- licenses have no recorded failure that would schedule a retry, so they get a background check here. The LIMIT
    -- keeps this statement within its timeout. `schedule` queues any further licenses at most 30 minutes after the
    -- webhook.
    SELECT DISTINCT t.license
    FROM (
        SELECT trusted_store_id AS store, target_kind AS kind, target_id AS target, max(created_at) AS created_at
        FROM spent WHERE status = 'failed' GROUP BY 1, 2, 3
    ) failed, entitled.targets(store, kind, target, after => 0, page => NULL) t
    WHERE (
        SELECT (greatest(verified_at, failed_at) > failed.created_at) IS NOT TRUE
        FROM entitled.access WHERE license = t.license
    )
    LIMIT 10000
), queued AS (
    SELECT count(*) FROM entitled.enqueue(ARRAY(SELECT license FROM not_asked), NULL, in_background => true)
)
SELECT trusted_store_id AS store, event_id, attempts, last_error AS cause, status = 'failed' AS failed,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id
FROM spent, queued

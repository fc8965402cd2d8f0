-- Counts a failed attempt on each given inbox row. The holder of a lease may do so only before the lease expires, and
-- an instance that rescues abandoned rows may do so only afterwards, so the two never both count the same attempt. No
-- event is marked `failed` while its store calls every key unknown, because that is an outage of the store, just like
-- giving no answer at all.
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
)
SELECT trusted_store_id AS store, event_id, attempts, last_error AS cause, status = 'failed' AS failed,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id
FROM spent

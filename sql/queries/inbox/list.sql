-- This file continues `inbox/matching.sql`. It returns one page of the matching events, newest first.
SELECT id, trusted_store_id AS store, event_id, reused_event_id, event_type, source, status, outcome, attempts,
    created_at, CASE WHEN status = 'pending' THEN next_attempt_at END AS next_attempt_at, processed_at,
    last_error, payload,
    CASE WHEN target_kind = 'own' THEN target_id END AS license,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id,
    CASE WHEN target_kind = 'subscription' THEN target_id END AS subscription_id
FROM matching
WHERE $after IS NULL OR id < $after
ORDER BY id DESC
LIMIT $limit

-- Newest first. Planned with its values, so the filters that are NULL fall away.
SELECT id, trusted_store_id AS store, event_id, reused_event_id, event_type, source, status, outcome, attempts,
    created_at, CASE WHEN status = 'pending' THEN next_attempt_at END AS next_attempt_at, processed_at,
    last_error, payload,
    CASE WHEN target_kind = 'own' THEN target_id END AS license,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id,
    CASE WHEN target_kind = 'subscription' THEN target_id END AS subscription_id
FROM entitled.webhook_inbox
WHERE ($1 IS NULL OR id < $1)
  AND ($3 IS NULL OR id = $3)
  -- Naming every store lets an event id be found through the unique index.
  AND ($4 IS NULL OR event_id = $4 AND trusted_store_id = ANY (ARRAY(SELECT store FROM entitled.stores)))
  AND ($5 IS NULL OR trusted_store_id = $5)
  AND ($6 IS NULL OR status = $6)
  AND ($7 IS NULL OR source = $7)
  AND ($8 IS NULL OR payload #>> '{data,license_id}' = $8::text)
  AND ($9 IS NULL OR payload #>> '{data,subscription_id}' = $9::text)
  AND ($10 IS NULL OR payload #>> '{data,order_id}' = $10::text)
  AND ($11 IS NULL OR created_at >= $11)
  AND ($12 IS NULL OR created_at < $12)
ORDER BY id DESC
LIMIT $2

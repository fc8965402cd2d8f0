-- Newest first. Planned with its values, so the filters that are NULL fall away.
SELECT id, trusted_store_id AS store, event_id, reused_event_id, event_type, source, status, outcome, attempts,
    created_at, CASE WHEN status = 'pending' THEN next_attempt_at END AS next_attempt_at, processed_at,
    last_error, payload,
    CASE WHEN target_kind = 'own' THEN target_id END AS license,
    CASE WHEN target_kind = 'license' THEN target_id END AS license_id,
    CASE WHEN target_kind = 'subscription' THEN target_id END AS subscription_id
FROM entitled.webhook_inbox
WHERE ($after IS NULL OR id < $after)
  AND ($id IS NULL OR id = $id)
  -- Naming every store lets an event id be found through the unique index.
  AND ($event_id IS NULL OR event_id = $event_id AND trusted_store_id = ANY (ARRAY(SELECT store FROM entitled.stores)))
  AND ($store IS NULL OR trusted_store_id = $store)
  AND ($status IS NULL OR status = $status)
  AND ($source IS NULL OR source = $source)
  AND ($license_id IS NULL OR payload #>> '{data,license_id}' = $license_id::text)
  AND ($subscription_id IS NULL OR payload #>> '{data,subscription_id}' = $subscription_id::text)
  AND ($order_id IS NULL OR payload #>> '{data,order_id}' = $order_id::text)
  AND ($since IS NULL OR created_at >= $since)
  AND ($until IS NULL OR created_at < $until)
ORDER BY id DESC
LIMIT $limit

-- The caller sorts the batch, so two instances that hold the same events cannot deadlock.
INSERT INTO entitled.webhook_inbox (trusted_store_id, event_id, event_type, payload, target_kind, target_id)
SELECT store, event_id, event_type, payload::jsonb, target_kind, target_id
FROM unnest($1, $2, $3, $4, $5, $6) AS e (store, event_id, event_type, payload, target_kind, target_id)
ON CONFLICT (trusted_store_id, event_id) DO NOTHING
RETURNING trusted_store_id AS store, event_id

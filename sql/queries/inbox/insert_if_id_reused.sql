-- For events whose id is taken. One that differs from the holder of the id is stored under a substitute,
-- which is derived from what differs, so that its replays are duplicates too.
-- The holder may be visible before a standby has it. Its lock is a write, so this commit waits until the standby has both.
INSERT INTO entitled.webhook_inbox
    (trusted_store_id, event_id, event_type, payload, target_kind, target_id, reused_event_id)
SELECT e.store, e.substitute_id, e.event_type, e.payload::jsonb, e.target_kind, e.target_id, e.event_id
FROM unnest($stores, $event_ids, $event_types, $payloads, $target_kinds, $target_ids, $sent_ids)
    AS e (store, substitute_id, event_type, payload, target_kind, target_id, event_id)
WHERE (
    SELECT (i.event_type, i.target_kind, i.target_id) IS NOT DISTINCT FROM (e.event_type, e.target_kind, e.target_id)
    FROM entitled.webhook_inbox i
    WHERE (i.trusted_store_id, i.event_id) = (e.store, e.event_id) FOR KEY SHARE
) IS NOT TRUE
ON CONFLICT (trusted_store_id, event_id) DO NOTHING
RETURNING trusted_store_id AS store, event_id

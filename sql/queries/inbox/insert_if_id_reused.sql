-- Handles events whose id already belongs to a stored event. If the new event differs from the stored event, the new
-- event is stored under a substitute id. The substitute is derived from the fields that differ, so that replays of the
-- new event are recognized as duplicates too.
-- The stored event may be visible here before a standby has received it. `FOR KEY SHARE` counts as a write, so this
-- commit waits for the standby. Otherwise a duplicate could be acknowledged and then lost in a failover.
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

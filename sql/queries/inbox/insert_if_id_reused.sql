-- Stores webhooks that have the same `event_id` as a stored event but a different type or target. Each is stored under
-- a substitute id. The caller derives the substitute from the fields that differ, so a second delivery of the same
-- webhook gets the same substitute, and is recognized as a duplicate.
--
-- `FOR KEY SHARE` protects true duplicates, for which nothing is inserted. The stored event may be visible here before
-- a synchronous standby has received it. The row lock counts as a write, so this commit waits for the standby. Without
-- that wait, the duplicate could be acknowledged, and a failover could then lose the only stored copy.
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

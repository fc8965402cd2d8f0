-- Returns the audit entries of one inbox row. For each license that the row names, the result also has the latest audit
-- entry of a verdict that came after the row was created and before it was done. That verdict is included even if the
-- check of a different inbox row fetched it.
WITH own AS (
    SELECT * FROM entitled.audit WHERE inbox_id = $event ORDER BY id DESC LIMIT $limit
), satisfying AS (
    SELECT a.*
    FROM entitled.webhook_inbox i, entitled.targets(i.trusted_store_id, i.target_kind, i.target_id, 0, $limit) t,
        LATERAL (SELECT * FROM entitled.audit
                 WHERE license = t.license AND at > i.created_at AND action IN ('valid', 'denied')
                   AND at <= coalesce(i.processed_at, 'infinity')
                 ORDER BY id DESC LIMIT 1) a
    WHERE i.id = $event
)
SELECT a.*, a.inbox_id AS event, i.event_id, i.event_type
FROM (SELECT * FROM own UNION SELECT * FROM satisfying) a
LEFT JOIN entitled.webhook_inbox i ON i.id = a.inbox_id
ORDER BY a.id

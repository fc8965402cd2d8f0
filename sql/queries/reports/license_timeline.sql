SELECT a.at, a.license, a.action, a.detail, a.inbox_id AS event, i.event_id, i.event_type
FROM (SELECT * FROM entitled.audit WHERE license = $license ORDER BY id DESC LIMIT $limit) a
LEFT JOIN entitled.webhook_inbox i ON i.id = a.inbox_id
ORDER BY a.id

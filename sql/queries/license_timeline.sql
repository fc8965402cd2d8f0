SELECT a.at, a.license, a.action, a.detail, a.inbox_id AS event, i.event_id, i.event_type
FROM (SELECT * FROM entitled.audit WHERE license = $1 ORDER BY id DESC LIMIT $2) a
LEFT JOIN entitled.webhook_inbox i ON i.id = a.inbox_id
ORDER BY a.id

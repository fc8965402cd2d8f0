-- Lists audit entries, newest first. A filter whose parameter is NULL is ignored. Such a filter costs nothing, because
-- Postgres knows the parameter values when it plans the statement.
SELECT a.*, a.inbox_id AS event, i.event_id, i.event_type
FROM (
    SELECT * FROM entitled.audit
    WHERE ($after IS NULL OR id < $after) AND ($since IS NULL OR at >= $since) AND ($actor IS NULL OR actor = $actor)
      AND ($store IS NULL OR store = $store) AND ($action IS NULL OR action = $action)
      AND ($license IS NULL OR license = $license)
    ORDER BY id DESC LIMIT $limit
) a
LEFT JOIN entitled.webhook_inbox i ON i.id = a.inbox_id
ORDER BY a.id DESC

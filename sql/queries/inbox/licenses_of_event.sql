SELECT s.* FROM entitled.webhook_inbox i, entitled.states_of(ARRAY(
    SELECT license FROM entitled.targets(i.trusted_store_id, i.target_kind, i.target_id, 0, $limit)
)) s
WHERE i.id = $event
ORDER BY s.id

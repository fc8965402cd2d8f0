SELECT s.* FROM entitled.webhook_inbox i, entitled.states_of(ARRAY(
    SELECT id FROM entitled.targets(i.trusted_store_id, i.target_kind, i.target_id) ORDER BY id LIMIT $2
)) s
WHERE i.id = $1
ORDER BY s.id

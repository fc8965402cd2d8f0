SELECT s.*, CASE WHEN $with_keys THEN (SELECT license_key FROM entitled.licenses WHERE id = s.id) END AS license_key
FROM entitled.license_states s
WHERE id > $after AND license > $after AND ($store IS NULL OR store = $store)
ORDER BY id
LIMIT $limit

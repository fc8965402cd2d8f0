SELECT s.*, CASE WHEN $4 THEN (SELECT license_key FROM entitled.licenses WHERE id = s.id) END AS license_key
FROM entitled.license_states s
WHERE id > $1 AND ($3 IS NULL OR store = $3)
ORDER BY id
LIMIT $2

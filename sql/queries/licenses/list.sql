SELECT * FROM filtered ORDER BY id LIMIT $limit

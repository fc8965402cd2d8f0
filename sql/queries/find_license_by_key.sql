SELECT id FROM entitled.licenses WHERE key_hash = $2 AND ($1 IS NULL OR store = $1) ORDER BY id

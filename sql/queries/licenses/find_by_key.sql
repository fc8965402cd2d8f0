SELECT id FROM entitled.licenses WHERE key_hash = $key_hash AND ($store IS NULL OR store = $store) ORDER BY id

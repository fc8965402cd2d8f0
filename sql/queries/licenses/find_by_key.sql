SELECT DISTINCT ON (store) id FROM entitled.licenses
WHERE key_hash IN ($key_hash, $hash_as_typed) AND ($store IS NULL OR store = $store)
ORDER BY store, key_hash = $key_hash

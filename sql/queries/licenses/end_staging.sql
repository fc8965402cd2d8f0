UPDATE pg_temp.import i SET key_hash = hash_as_typed, plain = false
WHERE hash_as_typed IS NOT NULL AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

ANALYZE pg_temp.import

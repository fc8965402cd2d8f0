-- As in `given_from_parameters`.
UPDATE pg_temp.import i SET key_hash = hash_as_typed, flaw = 'key_not_plain'
WHERE hash_as_typed <> key_hash AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

ANALYZE pg_temp.import

-- Finds licenses by the hash of their key, or of the `new_key` that is waiting to replace their key. The column `known`
-- is true if the key is certainly a real key, because a store has recognized it or an import has supplied it. Any other
-- key may be just an ordinary word that a customer has pasted.
SELECT id, key_hash, (SELECT key_state = 'known' FROM entitled.access WHERE license = id) AS known
FROM entitled.licenses WHERE key_hash = ANY ($key_hashes)
UNION ALL
SELECT id, new_key_hash, new_key_by_import FROM entitled.licenses WHERE new_key_hash = ANY ($key_hashes)

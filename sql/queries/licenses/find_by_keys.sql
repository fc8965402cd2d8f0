-- Finds licenses by the hash of their key or of their new key. A key is `known` if a store has found the key or an
-- import has supplied it. A key that is not known may be just a word that a customer has pasted.
SELECT id, key_hash, (SELECT key_state = 'known' FROM entitled.access WHERE license = id) AS known
FROM entitled.licenses WHERE key_hash = ANY ($key_hashes)
UNION ALL
SELECT id, new_key_hash, new_key_by_import FROM entitled.licenses WHERE new_key_hash = ANY ($key_hashes)

SELECT id, key_hash FROM entitled.licenses WHERE key_hash = ANY ($key_hashes)
UNION ALL
SELECT id, new_key_hash FROM entitled.licenses WHERE new_key_hash = ANY ($key_hashes)

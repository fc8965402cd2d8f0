-- If a license is stored under the key exactly as it was typed, the row must match that license and leave its spelling
-- alone. The flaw keeps `merge_fields` from rewriting the key, as in `match_paste`.
UPDATE pg_temp.import i SET key_hash = hash_as_typed, flaw = 'key_not_plain'
WHERE hash_as_typed <> key_hash
  AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

-- Without this index, `create_imported` would scan the whole import for the entitlements of each new license.
CREATE INDEX ON pg_temp.import (key_hash) WHERE entitlements IS NOT NULL;

ANALYZE pg_temp.import

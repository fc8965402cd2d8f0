-- Each line of the import has two hashes of its key: `key_hash` ignores punctuation, and `hash_as_typed` includes it.
-- If an existing license is stored under `hash_as_typed`, use that hash, so that the line matches that license. Setting
-- `flaw` keeps `merge_fields.sql` from overwriting the license's stored key. `match_paste.sql` does the same for a
-- pasted key.
UPDATE pg_temp.import i SET key_hash = hash_as_typed, flaw = 'key_not_plain'
WHERE hash_as_typed <> key_hash
  AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

-- Without this index, `create_imported` would scan the whole import for the entitlements of each new license.
CREATE INDEX ON pg_temp.import (key_hash) WHERE entitlements IS NOT NULL;

ANALYZE pg_temp.import

-- Match a row to the license that is stored under `hash_as_typed`, if there is such a license. Unlike `key_hash`, that
-- hash includes the key's punctuation. The flaw `key_not_plain` keeps `merge_fields` from rewriting the key, as in
-- `match_paste`.
UPDATE pg_temp.import i SET key_hash = hash_as_typed, flaw = 'key_not_plain'
WHERE hash_as_typed <> key_hash
  AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

-- Without this index, `create_imported` would scan the whole import for the entitlements of each new license.
CREATE INDEX ON pg_temp.import (key_hash) WHERE entitlements IS NOT NULL;

ANALYZE pg_temp.import

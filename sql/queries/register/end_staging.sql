-- A stored key that is found only as it was typed must keep its spelling, as in `match_paste`.
UPDATE pg_temp.import i SET key_hash = hash_as_typed, flaw = 'key_not_plain'
WHERE hash_as_typed <> key_hash
  AND EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (i.hash_as_typed, i.store));

-- `create_imported` looks up each new license's entitlements.
CREATE INDEX ON pg_temp.import (key_hash) WHERE entitlements IS NOT NULL;

ANALYZE pg_temp.import

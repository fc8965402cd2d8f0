-- Deletes the given lines from the temporary table that holds an import, along with every other line that has the same
-- key and store.
DELETE FROM pg_temp.import
WHERE (key_hash, store) IN (SELECT key_hash, store FROM pg_temp.import WHERE line IN (SELECT unnest($lines)))

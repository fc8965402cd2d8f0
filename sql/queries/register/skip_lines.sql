-- With their exact repeats.
DELETE FROM pg_temp.import
WHERE (key_hash, store) IN (SELECT key_hash, store FROM pg_temp.import WHERE line IN (SELECT unnest($lines)))

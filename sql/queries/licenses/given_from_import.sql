WITH given AS (SELECT DISTINCT ON (key_hash, store) * FROM pg_temp.import ORDER BY key_hash, store, line),

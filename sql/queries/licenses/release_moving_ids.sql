-- A unique index is checked row by row, so an id that the file moves to another key is first taken from its own.
WITH moving AS MATERIALIZED (
    SELECT a.license FROM pg_temp.import own
    JOIN entitled.licenses l ON (l.key_hash, l.store) = (own.key_hash, own.store) AND l.license_id <> own.license_id
    JOIN entitled.access a ON a.license = l.id
    WHERE (l.license_id, l.store) IN (SELECT license_id, store FROM pg_temp.import)
    ORDER BY a.license FOR NO KEY UPDATE OF a
)
UPDATE entitled.licenses SET license_id = NULL WHERE id = ANY (ARRAY(SELECT license FROM moving))

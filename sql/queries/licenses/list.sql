-- This file continues `licenses/filtered.sql`. It returns one page of the matching licenses, oldest first.
SELECT * FROM filtered ORDER BY id LIMIT $limit

-- This file continues `licenses/filtered.sql`.
--
-- Returns how many licenses match the filter, counted up to `most`, and the pagination cursor of the previous page. The
-- current page begins with the first license whose id is greater than `cursor`.
SELECT (SELECT count(*) FROM (SELECT FROM filtered LIMIT $most) some_) AS total,
    (SELECT id FROM filtered WHERE id <= $cursor AND license <= $cursor
     ORDER BY id DESC OFFSET $limit LIMIT 1) AS previous

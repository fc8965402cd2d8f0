-- This file continues `inbox/matching.sql`.
--
-- Returns how many events match the filter, counted up to `most`, and the pagination cursor of the previous page.
-- Events are listed newest first. The current page begins with the newest event whose id is less than `cursor`.
SELECT (SELECT count(*) FROM (SELECT FROM matching LIMIT $most) some_) AS total,
    (SELECT id FROM matching WHERE id >= $cursor ORDER BY id OFFSET $limit LIMIT 1) AS previous

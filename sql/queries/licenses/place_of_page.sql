-- Returns how many licenses match, up to a limit, and the cursor of the previous page. The current page is the page
-- that begins after `cursor`.
SELECT (SELECT count(*) FROM (SELECT FROM filtered LIMIT $most) some_) AS total,
    (SELECT id FROM filtered WHERE id <= $cursor AND license <= $cursor
     ORDER BY id DESC OFFSET $limit LIMIT 1) AS previous

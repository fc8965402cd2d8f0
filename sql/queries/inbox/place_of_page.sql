-- As for licenses, but newest first.
SELECT (SELECT count(*) FROM (SELECT FROM matching LIMIT $most) some_) AS total,
    (SELECT id FROM matching WHERE id >= $cursor ORDER BY id OFFSET $limit LIMIT 1) AS previous

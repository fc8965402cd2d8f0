-- For a state that a plainly valid license cannot have. Few may have it, so it must not cost a look at all licenses.
SELECT * FROM (
    (SELECT * FROM filtered WHERE exceptional ORDER BY license LIMIT $limit)
    UNION ALL
    SELECT * FROM filtered WHERE NOT exceptional
        AND license = ANY (ARRAY(SELECT license FROM entitled.access WHERE review_at <= statement_timestamp()))
) matching
ORDER BY id LIMIT $limit

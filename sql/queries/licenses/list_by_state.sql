-- Lists the licenses for a filter that matches no license whose `reason` is `valid`. Such a filter may match few
-- licenses, so the statement reads only the licenses that are `exceptional` or due for review. A plain filter could
-- read every license to fill one page.
SELECT * FROM (
    (SELECT * FROM filtered WHERE exceptional ORDER BY license LIMIT $limit)
    UNION ALL
    SELECT * FROM filtered WHERE NOT exceptional
        AND license = ANY (ARRAY(SELECT license FROM entitled.access WHERE review_at <= statement_timestamp()))
) matching
ORDER BY id LIMIT $limit

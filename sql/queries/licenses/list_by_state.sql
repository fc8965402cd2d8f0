-- This file continues `licenses/filtered.sql`.
--
-- Lists one page of licenses, for a filter that excludes every license whose `reason` is `valid`. Most licenses are
-- valid, so reading all licenses in order could take the whole table to fill one page. The statement instead reads only
-- the two indexed sets that can hold a match: the licenses that the view marks as `exceptional`, and the licenses whose
-- `review_at` has passed.
SELECT * FROM (
    (SELECT * FROM filtered WHERE exceptional ORDER BY license LIMIT $limit)
    UNION ALL
    SELECT * FROM filtered WHERE NOT exceptional
        AND license = ANY (ARRAY(SELECT license FROM entitled.access WHERE review_at <= statement_timestamp()))
) matching
ORDER BY id LIMIT $limit

-- Numbers committed changes under the feed's lock, so cursors become visible in order, without gaps.
WITH feed AS MATERIALIZED (
    SELECT head FROM entitled.change_feed
    WHERE EXISTS (SELECT FROM entitled.change_log WHERE cursor IS NULL)
    FOR NO KEY UPDATE
), batch AS MATERIALIZED (
    SELECT ctid AS tuple, serial FROM entitled.change_log
    WHERE cursor IS NULL AND EXISTS (SELECT FROM feed)
    ORDER BY serial LIMIT $limit FOR NO KEY UPDATE
), published AS (
    UPDATE entitled.change_log c SET cursor = (SELECT head FROM feed) + numbered.place
    FROM (SELECT tuple, row_number() OVER (ORDER BY serial) AS place FROM batch) numbered
    WHERE c.ctid = numbered.tuple
    RETURNING c.cursor, c.store, c.cause, c.before -> 'entitled' = 'true' AND (c.after -> 'entitled' = 'true') IS NOT TRUE AS lost
), losses AS (
    SELECT store, cause, count(*) FROM published WHERE lost GROUP BY 1, 2
)
UPDATE entitled.change_feed SET head = (SELECT max(cursor) FROM published)
WHERE EXISTS (SELECT FROM published)
RETURNING head, (SELECT count(*) FROM published),
    (SELECT coalesce(jsonb_agg(jsonb_build_array(store, cause, count)), '[]') FROM losses) AS losses

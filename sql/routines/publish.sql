-- Numbers one batch of committed changes under the feed's lock, so cursors become visible in order, without gaps.
-- Each gets its account's state as of now. Whatever changes that later has a later cursor, so the last one is true.
CREATE OR REPLACE FUNCTION entitled.publish(batch bigint) RETURNS TABLE (head bigint, count bigint, losses jsonb)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    last_cursor bigint;
BEGIN
    PERFORM entitled.assume_restore();
    -- A statement of its own, so that the next one sees all that the last holder saw.
    SELECT head INTO last_cursor FROM entitled.change_feed
    WHERE (SELECT min(serial) FROM entitled.change_log WHERE cursor IS NULL) IS NOT NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH waiting AS MATERIALIZED (
        SELECT serial, account FROM entitled.change_log WHERE cursor IS NULL ORDER BY serial LIMIT batch FOR NO KEY UPDATE
    ), numbered AS MATERIALIZED (
        SELECT unnest(places) AS place, unnest(serials) AS serial, CASE WHEN w.account IS NOT NULL THEN EXISTS (
            SELECT FROM entitled.licenses l
            WHERE l.account = w.account AND (SELECT state -> 'entitled' = 'true' FROM entitled.announced WHERE license = l.id)
        ) END AS account_entitled
        FROM (
            SELECT account, array_agg(serial) AS serials, array_agg(place) AS places
            FROM (SELECT *, row_number() OVER (ORDER BY serial) AS place FROM waiting) placed GROUP BY account
        ) w
    ), published AS (
        UPDATE entitled.change_log c SET cursor = last_cursor + n.place, account_entitled = n.account_entitled
        FROM numbered n WHERE c.serial = n.serial
        RETURNING c.cursor, c.store, c.cause, c.before -> 'entitled' = 'true' AS had, (c.after -> 'entitled' = 'true') IS TRUE AS has
    ), lost AS (
        SELECT store, cause, count(*) FROM published WHERE had AND NOT has GROUP BY 1, 2
    ), tallied AS (
        INSERT INTO entitled.hourly_access AS h
        SELECT date_trunc('hour', now(), 'UTC'), count(*) FILTER (WHERE had), count(*) FILTER (WHERE has)
        FROM published WHERE had <> has HAVING count(*) > 0
        ON CONFLICT (hour) DO UPDATE SET lost = h.lost + excluded.lost, gained = h.gained + excluded.gained
    )
    UPDATE entitled.change_feed SET head = (SELECT max(cursor) FROM published), published_at = now(), home = entitled.home()
    WHERE EXISTS (SELECT FROM published)
    RETURNING head, (SELECT count(*) FROM published),
        (SELECT coalesce(jsonb_agg(jsonb_build_array(store, cause, count)), '[]') FROM lost);
END
$$;

-- sql/README.md explains the planner hints in this file.

-- Gives cursors to one batch of committed changes, and records the changes in the history. The function locks
-- `change_feed`, so only one transaction gives out cursors at a time. Cursors therefore become visible in order, and a
-- reader of the feed never skips a change.
CREATE OR REPLACE FUNCTION entitled.publish(batch bigint) RETURNS TABLE (head bigint, more_wait boolean, losses jsonb)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    last_cursor bigint;
    serials bigint[];
    is_cut boolean;
    merges text[];
BEGIN
    PERFORM entitled.assume_restore();
    -- Take the lock in a separate statement, so that the next statement gets a new snapshot and sees everything that
    -- the lock's previous holder committed.
    SELECT head INTO last_cursor FROM entitled.change_feed
    WHERE (SELECT min(serial) FROM entitled.change_log WHERE cursor IS NULL) IS NOT NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- `record_history` applies all of a customer's changes in a batch together, and records only their end result. If a
    -- batch held changes from far apart in time, the periods between those changes would be missing from the history.
    -- So one customer's changes in a batch may span at most one second. The batch ends before the first change that
    -- would break this rule.
    SELECT array_agg(serial ORDER BY serial) FILTER (WHERE in_batch), count(*) = batch OR NOT bool_and(in_batch)
    INTO serials, is_cut
    FROM (
        SELECT serial, bool_and(in_first_step) OVER (ORDER BY serial) AS in_batch FROM (
            SELECT serial, at <= first_value(at) OVER of_customer + interval '1 second' AS in_first_step
            FROM (
                SELECT serial, at, entitled.customer(account, id) FROM entitled.change_log
                WHERE cursor IS NULL ORDER BY serial LIMIT batch
            ) waiting
            WINDOW of_customer AS (PARTITION BY customer ORDER BY serial)
        ) stepped
    ) marked;
    IF serials IS NULL THEN
        RETURN;
    END IF;

    -- List the pairs of customers (from, into) whose histories must be merged. `merge_accounts` marks a merge in
    -- `account_event`, so the list must be made before the UPDATE below overwrites that column. A license that gets its
    -- first account counts as a merge too, so that the license's history moves to the account.
    merges := ARRAY(
        SELECT ARRAY[entitled.customer(before ->> 'account', id), account] FROM entitled.change_log
        WHERE serial = ANY (serials) AND account IS NOT NULL
          AND (before ->> 'account' IS NULL OR account_event = 'merged' AND before ->> 'account' <> account)
        GROUP BY 1 ORDER BY min(serial)
    );

    WITH told AS MATERIALIZED (
        SELECT serial, row_number() OVER (ORDER BY serial) AS place,
            bool_or(account_entitled) AS account_entitled, min(account_event) AS account_event
        FROM (SELECT * FROM entitled.record_history(serials) UNION ALL SELECT unnest(serials), NULL, NULL) all_changes
        GROUP BY serial
    )
    UPDATE entitled.change_log c
    SET cursor = last_cursor + t.place, account_entitled = t.account_entitled, account_event = t.account_event
    FROM told t WHERE c.serial = t.serial;

    PERFORM entitled.merge_history(merges[place][1], merges[place][2]) FROM generate_subscripts(merges, 1) place;

    RETURN QUERY
    WITH published AS MATERIALIZED (
        SELECT store, cause, before -> 'entitled' = 'true' AS had, (after -> 'entitled' = 'true') IS TRUE AS has
        FROM entitled.change_log WHERE cursor > last_cursor
    ), lost AS (
        SELECT store, cause, count(*) FROM published WHERE had AND NOT has GROUP BY 1, 2
    ), tallied AS (
        INSERT INTO entitled.hourly_access AS h
        SELECT date_trunc('hour', now(), 'UTC'), count(*) FILTER (WHERE had), count(*) FILTER (WHERE has)
        FROM published WHERE had <> has HAVING count(*) > 0
        ON CONFLICT (hour) DO UPDATE SET lost = h.lost + excluded.lost, gained = h.gained + excluded.gained
    )
    UPDATE entitled.change_feed
    SET head = last_cursor + cardinality(serials), published_at = now(), home = entitled.fingerprint_of_copy()
    RETURNING head, is_cut, (SELECT coalesce(jsonb_agg(jsonb_build_array(store, cause, count)), '[]') FROM lost);
END
$$;

-- Returns a fingerprint of where a row was written: the start time of Postgres, the database's oid and the writing
-- transaction. Restoring copied files changes the start time, cloning a template changes the oid, and loading a dump
-- changes the transaction. Every update of `change_feed` must first check that the column `home` still matches this
-- fingerprint, and must then set the column anew. Otherwise a restore would be missed, or wrongly assumed.
CREATE OR REPLACE FUNCTION entitled.fingerprint_of_copy(writer xid DEFAULT pg_current_xact_id()::xid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || oid || '/' || writer
    FROM pg_catalog.pg_database WHERE datname = current_database()
$$;

-- Moves cursors and ids ahead when the database may have been restored, so that no number is given out twice. A restore
-- is possible if `change_feed.home` no longer matches, or if no instance has run for ten minutes. Changes that a
-- restore has lost may have used the next cursors, so the feed's head leaps to a number that follows the clock, at
-- 100,000 a second, which stays under 2^53 for centuries. After a mere restart no client holds a cursor in the skipped
-- range, so no client has to resync. Ids should stay short, so the sequences skip only ten ids for each second without
-- an instance. The sequences follow the clock too if the `change_feed` row was written by another transaction than
-- `home` names, which proves a restore.
CREATE OR REPLACE FUNCTION entitled.assume_restore() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    by_the_clock bigint := extract(epoch FROM now() - '2026-01-01Z') * 100000;
    is_proved boolean;
    unwatched interval;
BEGIN
    SELECT split_part(home, '/', 2) IS DISTINCT FROM f.xmin::text, now() - greatest(published_at, seen.at)
    INTO is_proved, unwatched
    FROM entitled.change_feed f, (SELECT max(seen_at) FROM entitled.instances) seen (at)
    WHERE home IS DISTINCT FROM entitled.fingerprint_of_copy(f.xmin)
       OR greatest(published_at, seen.at) < now() - interval '10 minutes'
    FOR NO KEY UPDATE OF f;
    IF NOT FOUND THEN
        RETURN true;
    END IF;

    UPDATE entitled.change_feed
    SET home = entitled.fingerprint_of_copy(), published_at = now(), head = greatest(head + 1000000, by_the_clock),
        lost_cursors = ARRAY(SELECT gap FROM unnest(lost_cursors) gap WHERE upper(gap) > pruned_through)
            || int8range(head, greatest(head + 1000000, by_the_clock), '()');
    PERFORM setval(sequence, greatest(
        nextval(sequence) + greatest(0, ceil(10 * extract(epoch FROM unwatched)))::bigint,
        CASE WHEN is_proved THEN by_the_clock END
    ))
    FROM unnest(ARRAY['entitled.licenses', 'entitled.webhook_inbox', 'entitled.audit']) name,
        pg_get_serial_sequence(name, 'id') sequence;
    INSERT INTO entitled.audit (action, actor, detail)
    SELECT 'restored', NULL, 'the data has been restored' WHERE is_proved;
    RETURN true;
END
$$;

-- Set the fingerprint of a database that was created in this transaction, or its first start would look like a restore.
UPDATE entitled.change_feed SET home = entitled.fingerprint_of_copy(), published_at = now()
WHERE (SELECT min(applied_at) FROM entitled.migrations) = now();

-- Whatever updates `change_feed` sees first that `home` is true, and sets it to this: the run of Postgres, the
-- database and the transaction that wrote the row. Copied files change the first, a template the second, a dump the third.
CREATE OR REPLACE FUNCTION entitled.home(writer xid DEFAULT pg_current_xact_id()::xid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || oid || '/' || writer
    FROM pg_catalog.pg_database WHERE datname = current_database()
$$;

-- A restore cannot be ruled out if `home` is untrue, or if no instance has watched the database for a while. An earlier
-- copy may then have given out the next cursors, so they leap to a number that follows the clock, at 100,000 a second,
-- which stays under 2^53 for centuries. After a mere restart nobody holds a cursor in the gap, and nobody resyncs.
-- Ids should stay short, so they skip only ten for each unwatched second, unless someone else has written the row,
-- which proves a restore.
CREATE OR REPLACE FUNCTION entitled.assume_restore() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    by_the_clock bigint := extract(epoch FROM now() - '2026-01-01Z') * 100000;
    is_proved boolean;
    unwatched interval;
BEGIN
    SELECT split_part(home, '/', 2) IS DISTINCT FROM f.xmin::text, now() - greatest(published_at, seen.at) INTO is_proved, unwatched
    FROM entitled.change_feed f, (SELECT max(seen_at) FROM entitled.instances) seen (at)
    WHERE home IS DISTINCT FROM entitled.home(f.xmin) OR greatest(published_at, seen.at) < now() - interval '10 minutes'
    FOR NO KEY UPDATE OF f;
    IF NOT FOUND THEN
        RETURN true;
    END IF;

    UPDATE entitled.change_feed
    SET home = entitled.home(), published_at = now(), head = greatest(head + 1000000, by_the_clock),
        lost_cursors = ARRAY(SELECT gap FROM unnest(lost_cursors) gap WHERE upper(gap) > pruned_through)
            || int8range(head, greatest(head + 1000000, by_the_clock), '()');
    PERFORM setval(sequence, greatest(
        nextval(sequence) + greatest(0, ceil(10 * extract(epoch FROM unwatched)))::bigint, CASE WHEN is_proved THEN by_the_clock END
    ))
    FROM unnest(ARRAY['entitled.licenses', 'entitled.webhook_inbox', 'entitled.audit']) name, pg_get_serial_sequence(name, 'id') sequence;
    INSERT INTO entitled.audit (action, actor, detail) SELECT 'restored', NULL, 'the data has been restored' WHERE is_proved;
    RETURN true;
END
$$;

-- A new database has no past.
UPDATE entitled.change_feed SET home = entitled.home(), published_at = now()
WHERE (SELECT min(applied_at) FROM entitled.migrations) = now();

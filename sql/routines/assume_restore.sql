-- Returns a fingerprint that changes when the data is restored or copied. It has three parts: the start time of
-- Postgres, the database's oid, and the id of the transaction `writer`. Restoring copied files changes the start time,
-- cloning the database changes the oid, and loading a dump changes the transaction that wrote each row.
--
-- The column `change_feed.home` stores the fingerprint. Every update of `change_feed` must first check that `home`
-- still matches, or the update could hide a restore. The update must also store a new fingerprint, or its own
-- transaction id would later look like a restore.
CREATE OR REPLACE FUNCTION entitled.fingerprint_of_copy(writer xid DEFAULT pg_current_xact_id()::xid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || oid || '/' || writer
    FROM pg_catalog.pg_database WHERE datname = current_database()
$$;

-- Moves the feed's cursor and the id sequences ahead if the database may have been restored from a backup. Numbers that
-- were given out after the backup was taken would otherwise be given out again. A restore counts as possible if
-- `change_feed.home` no longer matches `fingerprint_of_copy`, or if for ten minutes no instance has run and no change
-- has been published.
--
-- The feed's newest cursor jumps at least to a number that is computed from the clock, and so is higher than any
-- earlier cursor. That number grows by 100,000 a second, and stays under 2^53 for centuries. Only a client whose cursor
-- is in the skipped range has to resync. If there was in fact no restore, no client has such a cursor.
--
-- Ids should stay short, so the sequences normally skip only ten ids for each second in which no instance ran. If the
-- restore is certain, they too jump to the number from the clock. A restore is certain if the transaction that wrote
-- the `change_feed` row is not the transaction that `home` names.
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

-- If the schema was created in this very transaction, store its first fingerprint. Otherwise the first start of an
-- instance would look like a restore.
UPDATE entitled.change_feed SET home = entitled.fingerprint_of_copy(), published_at = now()
WHERE (SELECT min(applied_at) FROM entitled.migrations) = now();

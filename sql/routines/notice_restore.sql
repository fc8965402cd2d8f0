-- A restore gives the table another OID, and a promotion or a recovery another timeline.
CREATE OR REPLACE FUNCTION entitled.home() RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN 'entitled.change_feed'::regclass::oid || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
-- Some hosted servers have no WAL to ask about.
EXCEPTION WHEN feature_not_supported OR insufficient_privilege THEN
    RETURN 'entitled.change_feed'::regclass::oid;
END
$$;

-- After either, numbers may have been given out that this copy does not know. So cursors and ids leap to one that follows
-- the clock, at 100,000 a second, which no earlier copy can have reached and which stays under 2^53 for centuries.
CREATE OR REPLACE FUNCTION entitled.notice_restore() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    fresh bigint := extract(epoch FROM now() - '2026-01-01Z') * 100000;
BEGIN
    UPDATE entitled.change_feed
    SET home = entitled.home(), head = greatest(head + 1000000, fresh),
        lost_cursors = lost_cursors || int8range(head, greatest(head + 1000000, fresh), '()')
    WHERE home <> entitled.home();
    IF FOUND THEN
        PERFORM setval(sequence, greatest(nextval(sequence) + 1000000, fresh))
        FROM unnest(ARRAY['entitled.licenses', 'entitled.webhook_inbox', 'entitled.audit']) name,
            pg_get_serial_sequence(name, 'id') sequence;
        INSERT INTO entitled.audit (action, actor, detail) VALUES ('restored', NULL, 'a restore or a failover was noticed');
    END IF;
    RETURN true;
END
$$;

UPDATE entitled.change_feed SET home = entitled.home() WHERE home IS NULL;

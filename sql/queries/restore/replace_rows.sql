-- Replaces the rows of the present tables with the backup's rows. The tables themselves stay, so views and grants on
-- them stay too, whoever owns them. DELETE is used because it does not block readers, who see the old rows until the
-- commit. TRUNCATE could show readers empty tables.
DO $$
DECLARE
    source record;
    target regclass;
    triggers name[];
    trigger_name name;
    columns text;
    identity name;
BEGIN
    ALTER SCHEMA entitled RENAME TO entitled_backup;
    ALTER SCHEMA entitled_present RENAME TO entitled;
    FOR source IN
        SELECT oid::regclass AS id, relname FROM pg_catalog.pg_class
        WHERE relnamespace = 'entitled_backup'::regnamespace AND relkind = 'r' AND relname <> 'migrations'
        ORDER BY relname
    LOOP
        target := to_regclass(format('entitled.%I', source.relname));
        IF target IS NULL THEN
            RAISE 'only the backup has the table entitled.%; create that table, or restore into a new database',
                source.relname;
        END IF;
        triggers := ARRAY(
            SELECT tgname FROM pg_catalog.pg_trigger WHERE tgrelid = target AND tgenabled = 'O' AND NOT tgisinternal
        );
        FOREACH trigger_name IN ARRAY triggers LOOP
            EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', target, trigger_name);
        END LOOP;

        -- Copy only the columns that both tables have. The existing table and the backup's table may differ, because a
        -- migration does not drop an obsolete column if a user's view selects that column.
        SELECT string_agg(quote_ident(attname), ', ') INTO columns
        FROM pg_catalog.pg_attribute present JOIN pg_catalog.pg_attribute backup USING (attname)
        WHERE present.attrelid = target AND backup.attrelid = source.id
          AND present.attnum > 0 AND NOT present.attisdropped AND present.attgenerated = '';
        EXECUTE format('DELETE FROM %s', target);
        EXECUTE format(
            'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s', target, columns, columns, source.id
        );
        EXECUTE format('ANALYZE %s', target);

        FOREACH trigger_name IN ARRAY triggers LOOP
            EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', target, trigger_name);
        END LOOP;
        FOR identity IN SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = target AND attidentity <> '' LOOP
            PERFORM setval(present, greatest(nextval(present), nextval(backup)))
            FROM pg_get_serial_sequence(target::text, identity) present,
                pg_get_serial_sequence(source.id::text, identity) backup;
        END LOOP;
    END LOOP;
    DROP SCHEMA entitled_backup CASCADE;
END
$$

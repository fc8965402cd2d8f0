-- Takes every lock that a migration can need before any migration runs, or else gives way with `lock_not_available`.
--
-- A reader that has waited for `deadlock_timeout` looks for a deadlock, and fails if it finds one. An attempt that
-- holds any lock therefore waits for further locks only during the first half of that time, and then releases all its
-- locks.
DO $$
DECLARE
    deadlock_timeout interval := current_setting('deadlock_timeout');
    wait_while_holding interval := least(deadlock_timeout / 2, '500 milliseconds');
    -- Waiting for the first lock cannot be part of a deadlock, but the wait is limited because readers queue behind the
    -- request.
    wait_for_first_lock text := '1200ms';
    most_attempts integer := 40;
    relations regclass[];
    relation regclass;
    deadline timestamptz;
    milliseconds_left integer;
BEGIN
    -- Order the relations as a reader locks them: a view, then the views under that view, and then their tables.
    relations := ARRAY(
        WITH RECURSIVE nested (oid, depth) AS (
            SELECT oid, 0 FROM pg_catalog.pg_class
            WHERE relnamespace = 'entitled'::regnamespace AND relkind IN ('r', 'v') AND pg_has_role(relowner, 'USAGE')
            UNION
            SELECT d.refobjid, depth + 1
            FROM nested n
            JOIN pg_catalog.pg_rewrite r ON r.ev_class = n.oid AND r.ev_type = '1'
            JOIN pg_catalog.pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid) AND d.refobjid <> n.oid
            WHERE d.refclassid = 'pg_catalog.pg_class'::regclass
        )
        SELECT oid FROM nested JOIN pg_catalog.pg_class USING (oid)
        GROUP BY oid, relkind HAVING min(depth) = 0 ORDER BY relkind = 'r', max(depth), oid
    );

    -- Autovacuum gives up its lock only after `deadlock_timeout`. Wait for autovacuum by taking a weak lock on each
    -- table, which blocks no reader.
    PERFORM set_config('lock_timeout', ceil(extract(epoch FROM deadlock_timeout) + 1) || 's', true);
    FOR relation IN SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY (relations) AND relkind = 'r' ORDER BY oid LOOP
        EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
    END LOOP;

    PERFORM set_config('lock_timeout', wait_for_first_lock, true);
    FOR attempt IN 1..most_attempts LOOP
        BEGIN
            -- Waiting is useless if the reader that holds a lock is itself waiting for this attempt, so only every
            -- tenth attempt waits long.
            deadline := clock_timestamp() + wait_while_holding / CASE WHEN attempt % 10 = 0 THEN 1 ELSE 20 END;
            FOREACH relation IN ARRAY relations LOOP
                IF relation <> relations[1] THEN
                    milliseconds_left := 1000 * extract(epoch FROM deadline - clock_timestamp());
                    IF milliseconds_left < 1 THEN
                        EXECUTE format('LOCK TABLE %s NOWAIT', relation);
                        CONTINUE;
                    END IF;
                    PERFORM set_config('lock_timeout', milliseconds_left::text, true);
                END IF;
                -- This ALTER changes nothing, but locks just this relation. LOCK TABLE on a view would also lock the
                -- view's tables at once. That would break the lock order, because this loop has yet to lock the other
                -- views on those tables.
                EXECUTE format(
                    'ALTER TABLE %s OWNER TO %s',
                    relation, (SELECT relowner::regrole FROM pg_catalog.pg_class WHERE oid = relation)
                );
            END LOOP;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF relation = relations[1] OR attempt = most_attempts THEN
                RAISE;
            END IF;
            -- A backend's transaction may read in any order. The next attempt first locks the relation that this
            -- attempt failed on.
            relations := relation || array_remove(relations, relation);
        END;
        -- This pause lets the readers through that have queued behind the attempt.
        PERFORM pg_sleep(0.05 + random() / 20);
    END LOOP;
    -- Readers are blocked from now on, so the migration hardly waits for any lock that was not taken above.
    PERFORM set_config('lock_timeout', '20ms', true);
END
$$

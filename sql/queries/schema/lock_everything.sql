-- Takes every lock that a migration can need before any migration runs, or else gives way with `lock_not_available`.
--
-- A reader that has waited for `deadlock_timeout` looks for a deadlock, and is ended if it finds one. So an attempt
-- that holds a lock waits for others only in the first half of that time, and then lets go of all.
DO $$
DECLARE
    deadlock_timeout interval := current_setting('deadlock_timeout');
    wait_while_holding interval := least(deadlock_timeout / 2, '500 milliseconds');
    -- Waiting for the first lock cannot be part of a deadlock, but readers queue behind it.
    wait_for_first_lock text := '1200ms';
    most_attempts integer := 40;
    relations regclass[];
    relation regclass;
    deadline timestamptz;
    milliseconds_left integer;
BEGIN
    -- A reader locks a view, then the views under it, and then their tables.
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

    -- Autovacuum gives way only after `deadlock_timeout`. This lock waits that out, and is in no reader's way.
    PERFORM set_config('lock_timeout', ceil(extract(epoch FROM deadlock_timeout) + 1) || 's', true);
    FOR relation IN SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY (relations) AND relkind = 'r' ORDER BY oid LOOP
        EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
    END LOOP;

    PERFORM set_config('lock_timeout', wait_for_first_lock, true);
    FOR attempt IN 1..most_attempts LOOP
        BEGIN
            -- No wait helps if the reader in the way is waiting for this attempt, so most attempts are short.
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
                -- This changes nothing, and locks the relation alone. LOCK TABLE would go on to the tables under a
                -- view, ahead of the other views that rest on them.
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
            -- A backend's transaction may read in any order. What it held is locked first in the next attempt.
            relations := relation || array_remove(relations, relation);
        END;
        -- The readers that have queued get through.
        PERFORM pg_sleep(0.05 + random() / 20);
    END LOOP;
    -- Readers are waiting from now on, so a lock that was not foreseen is hardly waited for.
    PERFORM set_config('lock_timeout', '20ms', true);
END
$$

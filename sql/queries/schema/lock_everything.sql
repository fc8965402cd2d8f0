-- Locks the schema's tables and views, before any migration runs. Fails with `lock_not_available` if the locks cannot
-- be had.
--
-- The locks are taken in a series of attempts, so that no reader fails with a deadlock. Postgres looks for a deadlock
-- once a reader has waited for `deadlock_timeout`, and aborts the reader if there is one. So once an attempt holds its
-- first lock, it waits at most half of that time for the other locks. If it has not got them all by then, it releases
-- its locks, which normally ends a deadlock before Postgres looks.
DO $$
DECLARE
    deadlock_timeout interval := current_setting('deadlock_timeout');
    wait_while_holding interval := least(deadlock_timeout / 2, '500 milliseconds');
    -- The wait for the first lock cannot be part of a deadlock, because the attempt does not yet hold any lock that
    -- blocks a reader. The wait is limited anyway, because new readers queue behind a waiting lock request.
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

    -- Get autovacuum out of the way first. Autovacuum gives up its lock only after another process has waited for
    -- `deadlock_timeout`, which is longer than the attempts below may wait. So wait for autovacuum here, by locking
    -- each table in a mode that conflicts with autovacuum but blocks no reader.
    PERFORM set_config('lock_timeout', ceil(extract(epoch FROM deadlock_timeout) + 1) || 's', true);
    FOR relation IN SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY (relations) AND relkind = 'r' ORDER BY oid LOOP
        EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
    END LOOP;

    PERFORM set_config('lock_timeout', wait_for_first_lock, true);
    FOR attempt IN 1..most_attempts LOOP
        BEGIN
            -- Nine attempts in ten wait for only a twentieth of `wait_while_holding`. The reader that holds the next
            -- lock may itself be waiting for this attempt, and a long wait would then only stall that reader. Every
            -- tenth attempt waits for the full time, in case a reader is merely slow.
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
            -- The user's backend may read relations in a different order than this loop locks them. Move the relation
            -- that could not be locked to the front, so that the next attempt waits for it before taking any other
            -- lock.
            relations := relation || array_remove(relations, relation);
        END;
        -- Pause, so that the readers that were queued behind the failed attempt can run.
        PERFORM pg_sleep(0.05 + random() / 20);
    END LOOP;
    -- All readers are blocked from here until the commit. If a migration needs a lock that was not taken above, make it
    -- fail after 20 ms rather than keep the readers waiting.
    PERFORM set_config('lock_timeout', '20ms', true);
END
$$

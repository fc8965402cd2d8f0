-- Returns those of the main tables whose row count has more than tripled since they were last analyzed. Postgres caches
-- the query plans of functions, and a plan that was made for a tiny table may keep reading the whole table after it has
-- grown. `ANALYZE` makes every connection plan again. The daemon runs `ANALYZE` on these tables itself, because
-- autovacuum can take a minute to notice the growth.
CREATE OR REPLACE FUNCTION entitled.outgrown_tables() RETURNS SETOF regclass
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass FROM pg_catalog.pg_class
    WHERE oid = ANY (
        '{entitled.webhook_inbox, entitled.licenses, entitled.access, entitled.subscriptions, entitled.announced,
                       entitled.change_log, entitled.periods, entitled.audit}'::regclass[]::oid[]
    )
      -- Growth is measured in live rows, not in pages. A large open transaction adds pages whose rows are not yet
      -- visible, and an analysis at that time would record the pages as empty.
      AND pg_stat_get_live_tuples(oid) > 3 * reltuples + 200 AND pg_has_role(relowner, 'USAGE');
END
$$;

CREATE OR REPLACE FUNCTION entitled.analyze_outgrown() RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    outgrown regclass;
BEGIN
    FOR outgrown IN SELECT entitled.outgrown_tables() LOOP
        EXECUTE format('ANALYZE (SKIP_LOCKED) %s', outgrown);
    END LOOP;
END
$$;

-- Functions keep their plans, and one that was made for a tiny table reads all of it. Autovacuum takes a minute to
-- notice a burst, so the daemon analyzes a table as soon as it has tripled, which renews every connection's plans.
CREATE OR REPLACE FUNCTION entitled.outgrown_tables() RETURNS SETOF regclass
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass FROM pg_catalog.pg_class
    WHERE oid = ANY ('{entitled.webhook_inbox, entitled.licenses, entitled.access, entitled.subscriptions, entitled.announced,
                       entitled.change_log, entitled.periods, entitled.audit}'::regclass[]::oid[])
      -- Rows, not pages: an analysis during a large transaction would find its pages empty.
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

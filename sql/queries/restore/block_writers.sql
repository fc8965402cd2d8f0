-- Blocks every write to the present tables until the restore ends, and lets readers through. An instance or a command
-- that starts during the restore would otherwise commit a delivery or a registration, which the restore then replaces.
DO $$
DECLARE
    present regclass;
BEGIN
    FOR present IN
        SELECT oid FROM pg_catalog.pg_class
        WHERE relnamespace = 'entitled'::regnamespace AND relkind = 'r' AND pg_has_role(relowner, 'USAGE') ORDER BY oid
    LOOP
        EXECUTE format('LOCK TABLE %s IN EXCLUSIVE MODE', present);
    END LOOP;
END
$$

-- Blocks every write to the existing tables until the restore ends, but allows reads. Without these locks, an instance
-- or a command that starts during the restore could commit a webhook or a registration, and the restore would then
-- silently erase it.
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

-- `Migration::statements` inserts this statement into a migration's loop that drops unused columns. It skips a column
-- that a user's view selects. Postgres would refuse to drop that column anyway, but would first wait for a lock on the
-- view. That wait could deadlock with a reader that holds the view's lock and is waiting for the migration.
CONTINUE WHEN EXISTS (
    SELECT FROM pg_catalog.pg_depend
    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE classid = 'pg_catalog.pg_rewrite'::regclass
      AND attrelid = ('entitled.' || unused.name)::regclass AND attname = unused.column_name
);

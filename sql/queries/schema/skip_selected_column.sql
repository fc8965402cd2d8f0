-- The migrator inserts this guard into the loop in which a migration drops unused columns. The guard skips a column
-- that a backend's view selects. Even a DROP that then fails would wait for the view's lock, and a reader may hold that
-- lock while waiting for the migration.
CONTINUE WHEN EXISTS (
    SELECT FROM pg_catalog.pg_depend
    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE classid = 'pg_catalog.pg_rewrite'::regclass
      AND attrelid = ('entitled.' || unused.name)::regclass AND attname = unused.column_name
);

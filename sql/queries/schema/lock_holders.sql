-- Describes the three oldest transactions that hold a lock on a relation in the schema. Postgres may hide the start
-- time (`xact_start`) of other roles' transactions. A transaction with a hidden start time is listed first, because it
-- may be the oldest.
SELECT format('process %s (role %s, application "%s")', pid, usename, application_name) AS holder
FROM pg_catalog.pg_stat_activity
WHERE datname = current_database() AND pid IN (
    SELECT pid FROM pg_catalog.pg_locks JOIN pg_catalog.pg_class c ON c.oid = relation
    WHERE granted AND relnamespace = to_regnamespace('entitled')
)
ORDER BY xact_start NULLS FIRST, backend_start, pid LIMIT 3

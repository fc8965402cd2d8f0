-- Returns each connection limit that applies to this role, and how many connections other applications use. A superuser
-- is subject only to the server's limit, and may also use the reserved connections. The setting `reserved_connections`
-- does not exist before Postgres 16, so it counts as 0 if it is missing.
WITH others AS (
    SELECT usename, datname FROM pg_catalog.pg_stat_activity
    WHERE usename IS NOT NULL AND datname IS NOT NULL AND application_name <> current_setting('application_name')
), me AS (
    SELECT rolsuper, rolconnlimit FROM pg_catalog.pg_roles WHERE rolname = current_user
)
SELECT 'role' AS scope, quote_ident(current_user) AS name, rolconnlimit AS allowed,
    (SELECT count(*)::integer FROM others WHERE usename = current_user) AS used_by_others
FROM me WHERE rolconnlimit >= 0 AND NOT rolsuper
UNION ALL
SELECT 'database', quote_ident(datname), datconnlimit,
    (SELECT count(*)::integer FROM others WHERE datname = current_database())
FROM me, pg_catalog.pg_database WHERE datname = current_database() AND datconnlimit >= 0 AND NOT rolsuper
UNION ALL
SELECT 'server', '',
    current_setting('max_connections')::integer - CASE WHEN rolsuper THEN 0 ELSE
        current_setting('superuser_reserved_connections')::integer
            + coalesce(current_setting('reserved_connections', true)::integer, 0)
    END,
    (SELECT count(*)::integer FROM others)
FROM me

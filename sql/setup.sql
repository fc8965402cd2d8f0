-- For psql, as a superuser: a database for the packaged service, which logs in by its system user.
-- Running it again changes nothing.
\set ON_ERROR_STOP on

SELECT format('CREATE ROLE %I LOGIN', name) FROM unnest(ARRAY['entitled', 'root']) name
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name) \gexec

SELECT 'CREATE DATABASE entitled OWNER entitled ENCODING UTF8 LOCALE "C" TEMPLATE template0'
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'entitled') \gexec

-- Commands in a root shell act as the service, so what they create is the service's.
GRANT entitled TO root;
ALTER ROLE root IN DATABASE entitled SET role = entitled;

-- Creates the database and the roles for the packaged systemd service. The service logs in to Postgres as its system
-- user, `entitled`. Run this file with psql, as a superuser. Running the file again changes nothing.
\set ON_ERROR_STOP on

SELECT format('CREATE ROLE %I LOGIN', name) FROM unnest(ARRAY['entitled', 'root']) name
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name) \gexec

SELECT 'CREATE DATABASE entitled OWNER entitled ENCODING UTF8 LOCALE "C" TEMPLATE template0'
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'entitled') \gexec

-- When root connects to this database, switch to the role `entitled`. Tables that root's commands create are then owned
-- by the service's role.
GRANT entitled TO root;
ALTER ROLE root IN DATABASE entitled SET role = entitled;

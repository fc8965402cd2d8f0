-- Creates a database for the packaged service, which logs in as its system user. Run this file with psql, as a
-- superuser. Running the file again changes nothing.
\set ON_ERROR_STOP on

SELECT format('CREATE ROLE %I LOGIN', name) FROM unnest(ARRAY['entitled', 'root']) name
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name) \gexec

SELECT 'CREATE DATABASE entitled OWNER entitled ENCODING UTF8 LOCALE "C" TEMPLATE template0'
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'entitled') \gexec

-- Make commands in a root shell act as the role `entitled`, so that the service owns whatever they create.
GRANT entitled TO root;
ALTER ROLE root IN DATABASE entitled SET role = entitled;

DO $$
BEGIN
    -- Look for the schema first. CREATE SCHEMA IF NOT EXISTS would need the right to create schemas, even if an
    -- administrator has already created the schema.
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'entitled') THEN
        CREATE SCHEMA entitled;
    END IF;
    CREATE TABLE entitled.migrations (
        version integer PRIMARY KEY,
        breaking boolean NOT NULL,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
END
$$

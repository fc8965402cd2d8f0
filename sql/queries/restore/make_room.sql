-- Renames the present schema out of the way, because a dump and the migrations both name the schema `entitled`. The
-- name is restored before the commit, so no other session sees the change.
DO $$
BEGIN
    IF to_regclass('entitled.migrations') IS NOT NULL THEN
        ALTER SCHEMA entitled RENAME TO entitled_present;
    END IF;
    IF to_regnamespace('entitled') IS NULL THEN
        CREATE SCHEMA entitled;
    END IF;
END
$$

-- Renames the existing schema to `entitled_present`, and creates an empty schema `entitled` to load the backup into.
-- The backup cannot be loaded under another name, because the dump and the migrations have the name `entitled` written
-- in them. The existing schema gets its name back before the commit, so no other session sees the renaming.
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

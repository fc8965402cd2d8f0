-- A dump and the migrations both name the schema `entitled`. No other session sees it under another name.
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

-- Returns a message that says why a backup cannot be restored into this database, or no row if it can be.
--
-- An instance counts as running only if two things hold: its row in `instances` was updated recently, and an entitled
-- process is connected. Neither is enough alone. A killed instance leaves a recent row behind, and a connection may
-- belong to a command or a pooler.
SELECT 'an instance is running; stop them all, and try again'
FROM entitled.instances
WHERE NOT stopped AND seen_at > now() - interval '3 minutes' AND EXISTS (
    SELECT FROM pg_catalog.pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
      AND application_name IN ('entitled', current_setting('application_name'))
)
UNION ALL
SELECT format(
    'the foreign key %I of %s refers to rows that would be replaced; drop it first', conname, conrelid::regclass
)
FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_class referenced ON referenced.oid = confrelid
WHERE referenced.relnamespace = 'entitled'::regnamespace
UNION ALL
SELECT format(
    'the backup is unpacked in a second schema, which this role may not create; as an administrator, run '
        'GRANT CREATE ON DATABASE %I TO %I',
    current_database(), current_user
)
WHERE NOT has_database_privilege(current_database(), 'CREATE')
LIMIT 1

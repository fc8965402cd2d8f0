-- Returns whether any role other than the owner has a right to one of the schema's tables, views or columns.
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_class c, LATERAL (
        SELECT c.relacl UNION ALL SELECT attacl FROM pg_catalog.pg_attribute WHERE attrelid = c.oid
    ) lists (acl), aclexplode(acl) granted
    WHERE c.relnamespace = to_regnamespace('entitled') AND granted.grantee <> c.relowner
)

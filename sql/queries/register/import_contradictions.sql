-- Returns the lines of an import that disagree with an earlier line of the same file. Exact repeats are harmless, and
-- are not returned.
WITH by_key AS (
    SELECT line, first_value(line) OVER same AS earlier,
        fields IS DISTINCT FROM first_value(fields) OVER same AS differs
    FROM (
        SELECT line, store, key_hash,
            ROW(
                license_id, subscription_id, has_subscription, account, client_domain, installation_id, entitlements
            )::text AS fields
        FROM pg_temp.import
        WHERE key_hash IN (SELECT key_hash FROM pg_temp.import GROUP BY 1 HAVING count(*) > 1)
    ) repeated
    WINDOW same AS (PARTITION BY key_hash, store ORDER BY line)
), by_id AS (
    SELECT line, first_value(line) OVER same AS earlier, key_hash <> first_value(key_hash) OVER same AS differs
    FROM pg_temp.import WHERE license_id_confirmed
    WINDOW same AS (PARTITION BY license_id, store ORDER BY line)
)
SELECT line, earlier, 'license_key' AS field FROM by_key WHERE differs
UNION ALL
SELECT line, earlier, 'license_id' FROM by_id WHERE differs
ORDER BY line
LIMIT $most_named

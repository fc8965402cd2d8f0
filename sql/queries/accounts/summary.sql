-- Returns an account's summary, without the entitlements if they exceed 8 MiB. Their size is summed first, because
-- building too large a list would take Postgres seconds and gigabytes.
WITH size AS MATERIALIZED (
    SELECT (sum(octet_length(entitlements::text)) > 8 * 1024 * 1024) IS TRUE AS cut
    FROM entitled.license_states WHERE account = $account AND entitled
)
SELECT account, entitled, entitled_until, stale, cut AS entitlements_cut,
    CASE WHEN cut THEN '[]'
        ELSE (SELECT entitlements FROM entitled.accounts WHERE account = $account) END AS entitlements
FROM entitled.accounts, size
WHERE account = $account

-- Returns an account's row of the view `accounts`. If the account's entitlements exceed 8 MiB, they are replaced by an
-- empty list and `entitlements_cut` is true. Their size is added up before the list is built, because building a huge
-- list would cost Postgres seconds of time and gigabytes of memory.
WITH size AS MATERIALIZED (
    SELECT (sum(octet_length(entitlements::text)) > 8 * 1024 * 1024) IS TRUE AS cut
    FROM entitled.license_states WHERE account = $account AND entitled
)
SELECT account, entitled, entitled_until, stale, cut AS entitlements_cut,
    CASE WHEN cut THEN '[]'
        ELSE (SELECT entitlements FROM entitled.accounts WHERE account = $account) END AS entitlements
FROM entitled.accounts, size
WHERE account = $account

-- sql/README.md explains the planner hints in this file.

-- Shows one row for each account, which sums up the access that the account's licenses give. The view selects each
-- account's first license, and aggregates the account's licenses in a lateral subquery. With a GROUP BY instead, a
-- query that joins this view would aggregate every account, and not just the accounts that it needs.
--
-- `AccountAccess::of` in Rust computes the same summary when all of an account's licenses fit on one page of results.
CREATE OR REPLACE VIEW entitled.accounts AS
SELECT first.account, summary.*
FROM entitled.licenses first, LATERAL (
    SELECT bool_or(entitled) AS entitled,
        CASE WHEN bool_and(entitled_until IS NOT NULL) FILTER (WHERE entitled)
            THEN max(entitled_until) FILTER (WHERE entitled) END AS entitled_until,
        bool_or(stale) AS stale,
        coalesce(jsonb_agg(entitlements ORDER BY id) FILTER (WHERE entitled), '[]') AS entitlements
    FROM entitled.license_states WHERE account = first.account
) summary
WHERE first.account IS NOT NULL
  -- Keep only the account's first license. BETWEEN is used as an equality here. With `=`, Postgres could scan all
  -- licenses in order of `id` instead of using the index on `account`.
  AND (SELECT id FROM entitled.licenses WHERE account BETWEEN first.account AND first.account
         ORDER BY account, id LIMIT 1) = first.id;

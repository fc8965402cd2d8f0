-- sql/README.md explains the planner hints in this file.

-- The view finds each account by its first license and sums the account up from there. Unlike a GROUP BY, this form
-- lets a join read only the accounts that the join matches. `AccountAccess::of` in Rust computes the same summary for
-- an account whose licenses fit on one page.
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
  -- With an equality in place of BETWEEN, Postgres could walk all licenses by `id` and ignore the account's index.
  AND (SELECT id FROM entitled.licenses WHERE account BETWEEN first.account AND first.account
         ORDER BY account, id LIMIT 1) = first.id;

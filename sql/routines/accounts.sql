-- An account is found by its first license and summed up from there, so a join reads only the accounts that it matches.
-- `AccountAccess::of` in Rust gives the same for an account whose licenses fit one page.
CREATE OR REPLACE VIEW entitled.accounts AS
SELECT first.account, summary.*
FROM entitled.licenses first, LATERAL (
    SELECT bool_or(entitled) AS entitled,
        CASE WHEN bool_and(entitled_until IS NOT NULL) FILTER (WHERE entitled) THEN max(entitled_until) FILTER (WHERE entitled) END AS entitled_until,
        bool_or(stale) AS stale,
        coalesce(jsonb_agg(entitlements ORDER BY id) FILTER (WHERE entitled), '[]') AS entitlements
    FROM entitled.license_states WHERE account = first.account
) summary
WHERE first.account IS NOT NULL
  -- A range, not an equality, so that only the account's index can give this order.
  AND (SELECT id FROM entitled.licenses WHERE account BETWEEN first.account AND first.account ORDER BY account, id LIMIT 1) = first.id;

-- `Account::of` in Rust gives the same for an account whose licenses fit one page.
CREATE OR REPLACE VIEW entitled.accounts AS
SELECT account, bool_or(entitled) AS entitled,
    CASE WHEN bool_and(entitled_until IS NOT NULL) FILTER (WHERE entitled) THEN max(entitled_until) FILTER (WHERE entitled) END AS entitled_until,
    bool_or(stale) AS stale,
    coalesce(jsonb_agg(entitlements ORDER BY id) FILTER (WHERE entitled), '[]') AS entitlements
FROM entitled.license_states
WHERE account IS NOT NULL
GROUP BY account;

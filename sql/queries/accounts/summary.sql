SELECT account, entitled, entitled_until, stale,
    CASE WHEN is_.cut THEN '[]' ELSE entitlements END AS entitlements, is_.cut AS entitlements_cut
FROM entitled.accounts, LATERAL (SELECT octet_length(entitlements::text) > 8 * 1024 * 1024 AS cut) is_
WHERE account = $account

-- A state that few licenses have must not cost a look at all of them. So candidates come in order from small indexes,
-- judged by their own row. Only an unfinished webhook can make a license's state worse than that says.
, by_own_row AS NOT MATERIALIZED (
    SELECT a.* FROM entitled.access a,
        LATERAL (SELECT entitled.is_stale(next_check_at, grace, last_error) AS stale) is_,
        LATERAL (SELECT entitled.reason(valid, next_check_at, grace, override_until, stale) AS reason) why
    WHERE license > $after AND ($store IS NULL OR store = $store)
      AND ($reason IS NULL OR reason = $reason) AND ($stale IS NULL OR stale = $stale)
      AND ($entitled IS NULL OR (reason IN ('valid', 'grace', 'override')) = $entitled)
      AND ($store_disagrees IS NOT TRUE OR reason = 'override' AND NOT valid)
), candidates AS (
    (SELECT license FROM by_own_row WHERE 'valid' = ANY ($settled_reasons) ORDER BY 1)
    UNION ALL
    (SELECT license FROM by_own_row WHERE 'denied' = ANY ($settled_reasons) AND NOT valid ORDER BY 1)
    UNION ALL
    (SELECT license FROM by_own_row WHERE 'unverified' = ANY ($settled_reasons) AND valid IS NULL ORDER BY 1)
    UNION ALL
    (SELECT license FROM by_own_row WHERE 'valid' <> ALL ($settled_reasons) AND unsettled ORDER BY 1)
    UNION ALL
    (SELECT license FROM (SELECT license FROM by_own_row WHERE review_at <= statement_timestamp() OFFSET 0) due
     WHERE 'valid' <> ALL ($settled_reasons) ORDER BY 1)
    UNION ALL
    (SELECT o.license
     FROM (SELECT trusted_store_id, target_kind, target_id, created_at FROM entitled.webhook_inbox
           WHERE processed_at IS NULL AND target_kind IN ('license', 'subscription') OFFSET 0) i,
        LATERAL (SELECT license FROM entitled.owed_by(i.trusted_store_id, i.target_kind, i.target_id, i.created_at) OFFSET 0) o
     WHERE $stale OR $reason IN ('grace', 'grace_expired') OR $reason IS NULL AND NOT $entitled ORDER BY 1)
)
SELECT s.* FROM (SELECT DISTINCT license FROM candidates ORDER BY license) c, LATERAL (SELECT * FROM filtered WHERE id = c.license OFFSET 0) s
ORDER BY c.license LIMIT $limit

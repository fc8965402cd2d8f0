-- This file continues `licenses/filtered.sql`.
--
-- Counts the licenses that match a filter, grouped by the hour in which they lost access and by the status that the
-- store reports for them, such as `cancelled`. The newest group comes first.
SELECT min(lost_at) AS since, store_status, count(*) AS licenses
FROM (
    SELECT max(lost_at) AS lost_at, max(store_status) AS store_status FROM (
        SELECT license, lost_at, NULL, false FROM entitled.lost_licenses($denied_since)
        UNION ALL
        SELECT id, NULL, store_status, true FROM filtered
    ) lost_and_listed (license, lost_at, store_status, is_listed)
    GROUP BY license HAVING bool_or(is_listed)
) listed
GROUP BY date_trunc('hour', lost_at, 'UTC'), store_status
ORDER BY since DESC
LIMIT $limit

-- Each name is looked up by itself. A partial index has no statistics, so Postgres would otherwise expect many matches, and scan.
SELECT DISTINCT account
FROM unnest($names) AS name, LATERAL (SELECT account FROM entitled.licenses WHERE lower(account) = name AND account IS NOT NULL OFFSET 0) l
LIMIT $limit

-- sql/README.md explains the planner hints in this file.
-- `OFFSET 0` makes Postgres look up each name separately. The partial index on `lower(account)` has no statistics, so
-- Postgres would otherwise expect many matches and scan the table.
SELECT DISTINCT account
FROM unnest($names) AS name,
    LATERAL (SELECT account FROM entitled.licenses WHERE lower(account) = name AND account IS NOT NULL OFFSET 0) l
LIMIT $limit

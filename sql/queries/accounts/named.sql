-- sql/README.md explains the planner hints in this file.
-- `OFFSET 0` makes Postgres look up each name separately. The index on `lower(account)` is partial, so the planner
-- ignores its statistics. Without the hint, Postgres would expect many matches and scan the table.
SELECT DISTINCT account
FROM unnest($names) AS name,
    LATERAL (SELECT account FROM entitled.licenses WHERE lower(account) = name AND account IS NOT NULL OFFSET 0) l
LIMIT $limit

-- sql/README.md explains the planner hints in this file.
-- Counts each store's unfinished and failed inbox rows.
unfinished AS MATERIALIZED (
    -- `|| ''` keeps Postgres from grouping through an index that also holds every finished row.
    SELECT trusted_store_id || '' AS store, status = 'failed' AS failed, background, count(*),
        min(created_at) AS oldest, min(next_attempt_at) AS oldest_due
    FROM entitled.webhook_inbox WHERE processed_at IS NULL
    GROUP BY 1, 2, 3
), work AS (
    SELECT store, sum(count) FILTER (WHERE NOT failed) AS backlog, sum(count) FILTER (WHERE failed) AS failed,
        sum(count) FILTER (WHERE NOT failed AND background) AS background_backlog,
        min(oldest) FILTER (WHERE NOT failed AND NOT background) AS oldest,
        min(oldest_due) FILTER (WHERE NOT failed AND NOT background) AS oldest_due
    FROM unfinished GROUP BY 1
), unresolved AS (
    SELECT trusted_store_id AS store, count(*) AS failed_unresolved FROM entitled.webhook_inbox
    WHERE status = 'failed' AND NOT entitled.is_answered(trusted_store_id, target_kind, target_id, created_at)
    GROUP BY 1
),

-- sql/README.md explains the planner hints in this file.

-- Queues a check of each given license by inserting an inbox row, and returns the inserted rows. `of_source` says why
-- the checks are made. If it is NULL, the function `schedule` supplies the reason for each license.
--
-- A background check without `by_force` inserts no row if the license already has a pending background row. That row is
-- reused, and may move forward in the queue but never back.
CREATE OR REPLACE FUNCTION entitled.enqueue(
    licenses bigint[], of_source text, in_background boolean, by_force boolean DEFAULT false
) RETURNS SETOF entitled.webhook_inbox
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY
    WITH requested AS MATERIALIZED (
        SELECT a.*, (
            SELECT id FROM entitled.webhook_inbox
            WHERE in_background AND NOT by_force AND outcome IS NULL AND target_kind = 'own' AND target_id = a.license
              -- `|| ''` keeps Postgres from scanning the index of all pending rows. The planner would take that scan to
              -- cost nothing if the table had no pending rows when it was last analyzed.
              AND background AND status || '' = 'pending'
            LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
        ) AS waiting
        FROM unnest(licenses) own, LATERAL (
            SELECT license, store, coalesce(of_source, s.source) AS source,
                CASE WHEN by_force THEN 'epoch' WHEN in_background THEN s.deadline ELSE now() END AS deadline
            FROM entitled.access, entitled.schedule(access) s WHERE license = own OFFSET 0
        ) a
    ), renewed AS (
        UPDATE entitled.webhook_inbox i
        SET created_at = clock_timestamp(), next_attempt_at = least(i.next_attempt_at, now()),
            deadline = least(i.deadline, w.deadline)
        FROM requested w WHERE i.id = w.waiting
    )
    INSERT INTO entitled.webhook_inbox (
        trusted_store_id, event_type, source, background, target_kind, target_id, forced, deadline,
        recorded_on_licenses, created_at, next_attempt_at
    )
    SELECT store, source, source, in_background, 'own', license, by_force, deadline, true,
        clock_timestamp(), clock_timestamp()
    FROM (SELECT * FROM requested WHERE waiting IS NULL ORDER BY license) fresh
    RETURNING *;
END
$$;

-- Handles up to `batch` licenses whose `review_at` lies between `low_water` and now. For each license, the function
-- queues a check if a check is due, and logs a change if the license's grace or override has ended.
CREATE OR REPLACE FUNCTION entitled.review(batch bigint, low_water timestamptz)
RETURNS TABLE (store text, count bigint, changes bigint, locked_out bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    due bigint[] := ARRAY(
        SELECT license FROM entitled.access WHERE review_at BETWEEN low_water AND now()
        -- After a gap (a time in which no instance ran), select no license until `excuse_gap` has run. That function
        -- gives back the grace that ran out during the gap, so an earlier review would end grace wrongly.
        AND (SELECT entitled.gap_began_at()) IS NULL
        ORDER BY review_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    -- Queue the checks that are due, but avoid duplicates. A license is skipped if it already has an unfinished inbox
    -- row that was created after the license's last check, and that would be claimed no later than a new row. A license
    -- with `check_wanted` is never skipped.
    PERFORM entitled.enqueue(array_agg(license), NULL, in_background => true)
    FROM entitled.access a, entitled.schedule(a) s
    WHERE license = ANY (due) AND s.check_at <= now() AND (a.check_wanted OR NOT EXISTS (
        SELECT FROM entitled.webhook_inbox i
        WHERE outcome IS NULL AND target_kind = 'own' AND target_id = a.license AND status <> 'failed'
          AND (greatest(a.verified_at, a.failed_at) > created_at) IS NOT TRUE
          AND (NOT background OR i.deadline <= s.deadline)
        OFFSET 0
    ));

    RETURN QUERY
    WITH timed AS MATERIALIZED (
        SELECT license, (override_until <= now()) IS TRUE AS override_ended,
            (valid AND due_at + grace <= now()) IS TRUE AS grace_ended
        FROM entitled.access WHERE license = ANY (due)
    ), reviewed AS (
        UPDATE entitled.access a
        SET override_until = CASE WHEN NOT t.override_ended THEN a.override_until END,
            override_note = CASE WHEN NOT t.override_ended THEN a.override_note END,
            override_entitlements = CASE WHEN NOT t.override_ended THEN a.override_entitlements END,
            check_wanted = false, reviewed_at = now()
        FROM timed t WHERE a.license = t.license
        RETURNING a.license, a.store,
            CASE WHEN t.override_ended THEN 'override_ended' WHEN t.grace_ended THEN 'grace_ended' END AS cause
    ), changed AS MATERIALIZED (
        SELECT c.*
        FROM (
            SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM reviewed WHERE cause IS NOT NULL
        ) lapsed, entitled.announce(lapsed.ids, lapsed.causes) c
    ), audited AS (
        INSERT INTO entitled.audit (store, license, action) SELECT store, id, cause FROM changed
    )
    SELECT store COLLATE "default", count(license), count(locked_out), count(*) FILTER (WHERE locked_out)
    FROM (
        SELECT store, license, NULL AS locked_out FROM reviewed
        UNION ALL
        SELECT store, NULL, after ->> 'reason' = 'grace_expired' FROM changed
    ) reviews_and_changes
    GROUP BY 1;
END
$$;

-- Does for one batch of licenses what time has brought: queues the checks that are due, and records the end of a
-- grace or an override. One that stays due is reviewed again after `review_interval`, in case its row fails or is lost.
CREATE OR REPLACE FUNCTION entitled.review(batch bigint, low_water timestamptz, review_interval interval, sweep_interval interval)
RETURNS TABLE (store text, count bigint, changes bigint, locked_out bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    due bigint[] := ARRAY(
        SELECT license FROM entitled.access WHERE review_at BETWEEN low_water AND now()
        ORDER BY review_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    PERFORM entitled.enqueue(array_agg(license), NULL, in_background => true, sweep_interval => sweep_interval)
    FROM entitled.access a
    WHERE license = ANY (due) AND (check_wanted OR (due_at <= now() OR last_error IS NOT NULL AND key_state <> 'typo') AND NOT EXISTS (
        SELECT FROM entitled.webhook_inbox
        WHERE outcome IS NULL AND target_kind = 'own' AND target_id = a.license AND status <> 'failed'
          AND (a.verified_at > created_at) IS NOT TRUE AND (NOT background OR deadline <= entitled.deadline(a, sweep_interval))
        OFFSET 0
    ));

    RETURN QUERY
    WITH timed AS MATERIALIZED (
        SELECT license, (override_until <= now()) IS TRUE AS override_ended, CASE WHEN valid THEN due_at + grace END AS grace_ends_at
        FROM entitled.access WHERE license = ANY (due)
    ), reviewed AS (
        UPDATE entitled.access a
        SET override_until = CASE WHEN NOT t.override_ended THEN a.override_until END,
            override_note = CASE WHEN NOT t.override_ended THEN a.override_note END,
            override_entitlements = CASE WHEN NOT t.override_ended THEN a.override_entitlements END,
            check_wanted = false,
            -- A settle can fail, with an alert. The row that takes over from it must not raise another.
            due_source = CASE WHEN a.due_at <= now() AND a.due_source = 'settle' THEN 'sweep' ELSE a.due_source END,
            review_at = least(
                CASE WHEN a.due_at > now() THEN a.due_at END,
                CASE WHEN a.due_at <= now() OR a.last_error IS NOT NULL AND a.key_state <> 'typo' THEN now() + review_interval END,
                CASE WHEN NOT t.override_ended THEN a.override_until END,
                CASE WHEN t.grace_ends_at > now() THEN t.grace_ends_at END
            )
        FROM timed t WHERE a.license = t.license
        RETURNING a.license, a.store,
            CASE WHEN t.override_ended THEN 'override_ended' WHEN t.grace_ends_at <= now() THEN 'grace_ended' END AS cause
    ), changed AS MATERIALIZED (
        SELECT c.*
        FROM (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM reviewed WHERE cause IS NOT NULL) lapsed,
            entitled.announce(lapsed.ids, lapsed.causes) c
    ), audited AS (
        INSERT INTO entitled.audit (store, license, action) SELECT store, id, cause FROM changed
    )
    SELECT store COLLATE "default", count(license), count(locked_out), count(*) FILTER (WHERE locked_out)
    FROM (
        SELECT store, license, NULL AS locked_out FROM reviewed
        UNION ALL
        SELECT store, NULL, after ->> 'reason' = 'grace_expired' FROM changed
    ) both_
    GROUP BY 1;
END
$$;

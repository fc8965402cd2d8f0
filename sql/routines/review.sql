-- Does for one batch of licenses what time has brought: enqueues the checks that are due, and records the
-- end of a grace or an override. One that stays due is looked at again after `heal`, in case its row is lost.
CREATE OR REPLACE FUNCTION entitled.review(batch bigint, low_water timestamptz, heal interval)
RETURNS TABLE (store text, count bigint, changes bigint, locked_out bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    due bigint[] := ARRAY(
        SELECT license FROM entitled.access WHERE review_at BETWEEN low_water AND statement_timestamp()
        ORDER BY review_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    PERFORM entitled.enqueue(array_agg(
        entitled.ask(store, license, next_check_source,
            urgent_lane => CASE WHEN next_check_source = 'settle' THEN 'bulk' END,
            prompted_by => CASE WHEN next_check_source = 'settle' THEN webhook END)
        ORDER BY next_check_at + grace, next_check_at, license
    ))
    FROM entitled.access WHERE license = ANY (due) AND next_check_at <= statement_timestamp();

    RETURN QUERY
    WITH timed AS MATERIALIZED (
        SELECT license, (override_until <= statement_timestamp()) IS TRUE AS override_ended,
            CASE
                WHEN valid AND verified_at + grace > statement_timestamp() THEN verified_at + grace
                WHEN valid THEN (SELECT grace_ends_at FROM entitled.license_states WHERE id = license)
            END AS earliest_lapse
        FROM entitled.access WHERE license = ANY (due)
    ), reviewed AS (
        UPDATE entitled.access a
        SET override_until = CASE WHEN NOT t.override_ended THEN a.override_until END,
            override_note = CASE WHEN NOT t.override_ended THEN a.override_note END,
            override_entitlements = CASE WHEN NOT t.override_ended THEN a.override_entitlements END,
            review_at = least(
                CASE WHEN a.next_check_at > statement_timestamp() THEN a.next_check_at ELSE statement_timestamp() + heal END,
                CASE WHEN NOT t.override_ended THEN a.override_until END,
                -- No event to come can end grace before `now + grace`.
                CASE WHEN t.earliest_lapse > statement_timestamp() THEN least(t.earliest_lapse, statement_timestamp() + a.grace) END
            )
        FROM timed t WHERE a.license = t.license
        RETURNING a.license, a.store, CASE
            WHEN t.override_ended THEN 'override_ended'
            -- An override from schema 1 has yet to announce its entitlements.
            WHEN a.override_until IS NOT NULL THEN 'override'
            WHEN t.earliest_lapse <= statement_timestamp() THEN 'grace_ended'
        END AS cause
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

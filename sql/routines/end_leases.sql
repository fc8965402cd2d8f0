-- Finishes the rows whose leases still run. One without an outcome is handed back, and keeps its place.
CREATE OR REPLACE FUNCTION entitled.end_leases(of_store text, ids bigint[], tokens uuid[], outcomes text[], settle interval)
RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    WITH ended AS (
        UPDATE entitled.webhook_inbox i
        SET status = CASE WHEN e.outcome IS NULL THEN 'pending' ELSE 'done' END, outcome = e.outcome,
            processed_at = CASE WHEN e.outcome IS NOT NULL THEN clock_timestamp() END,
            last_error = CASE WHEN e.outcome IS NULL THEN i.last_error END,
            -- A webhook about one license was written on it along with the verdict.
            noted = i.noted OR (e.outcome = 'checked' AND i.target_kind = 'license') IS TRUE,
            lease_token = NULL, lease_expires_at = NULL
        FROM unnest(ids, tokens, outcomes) AS e (id, token, outcome)
        WHERE i.id = e.id AND i.lease_token = e.token AND i.lease_expires_at > clock_timestamp()
        RETURNING i.id, i.outcome, i.target_kind
    ), audited AS (
        INSERT INTO entitled.audit (store, inbox_id, action, detail)
        SELECT of_store, id, 'unmapped', 'Unmapped store event skipped' FROM ended WHERE outcome = 'unmapped'
    )
    INSERT INTO entitled.unmapped_events AS u (store, kind, rests_until, latest_at, due_at)
    SELECT DISTINCT of_store, target_kind, now(), now(), now() + settle
    FROM ended WHERE outcome = 'unmapped' AND target_kind IS NOT NULL ORDER BY target_kind
    ON CONFLICT (store, kind) DO UPDATE
    SET latest_at = excluded.latest_at, due_at = least(u.due_at, greatest(excluded.due_at, u.rests_until));
END
$$;

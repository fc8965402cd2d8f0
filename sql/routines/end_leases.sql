-- sql/README.md explains the planner hints in this file.

-- Ends the leases on the given inbox rows, and marks each row as done with its outcome. A row whose outcome is NULL
-- becomes pending again instead, and keeps its place in the queue. A row whose lease has expired is left unchanged.
CREATE OR REPLACE FUNCTION entitled.end_leases(
    of_store text, ids bigint[], tokens uuid[], outcomes text[], settle interval
) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    WITH ended AS (
        UPDATE entitled.webhook_inbox i
        SET status = CASE WHEN e.outcome IS NULL THEN 'pending' ELSE 'done' END, outcome = e.outcome,
            processed_at = CASE WHEN e.outcome IS NOT NULL THEN clock_timestamp() END,
            last_error = CASE WHEN e.outcome IS NULL THEN i.last_error END,
            lease_token = NULL, lease_expires_at = NULL
        FROM unnest(ids, tokens, outcomes) AS e (id, token, outcome)
        WHERE i.id = e.id AND i.lease_token = e.token AND i.lease_expires_at > clock_timestamp()
        RETURNING i.id, i.outcome, i.target_kind
    ), audited AS (
        INSERT INTO entitled.audit (store, inbox_id, action, detail)
        SELECT of_store, id, 'unmapped', 'Unmapped store event skipped' FROM ended WHERE outcome = 'unmapped'
    )
    -- If any event matched no license (`unmapped`), schedule a check of all the store's licenses that lack a confirmed
    -- id, because the event may be about one of them. One such round of checks covers all the store's unmapped events.
    INSERT INTO entitled.unmapped_events AS u (store, license_event_at, subscription_event_at, rests_until, due_at)
    SELECT of_store, max(now()) FILTER (WHERE target_kind = 'license'),
        max(now()) FILTER (WHERE target_kind = 'subscription'), now(), now() + settle
    FROM ended WHERE outcome = 'unmapped' AND target_kind IS NOT NULL HAVING count(*) > 0
    ON CONFLICT (store) DO UPDATE
    SET license_event_at = coalesce(excluded.license_event_at, u.license_event_at),
        subscription_event_at = coalesce(excluded.subscription_event_at, u.subscription_event_at),
        recorded_on_licenses = false, due_at = least(u.due_at, greatest(excluded.due_at, u.rests_until));
END
$$;

-- Ends the rows whose leases still run. A pass has a length in `rests`.
CREATE OR REPLACE FUNCTION entitled.finish_rows(
    of_store text, ids bigint[], tokens uuid[], outcomes text[], rests interval[], longest_rest interval
) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    ended record;
BEGIN
    FOR ended IN
        WITH finished AS (
            UPDATE entitled.webhook_inbox i
            SET status = 'done', processed_at = clock_timestamp(), outcome = f.outcome, last_error = NULL,
                lease_token = NULL, lease_expires_at = NULL, fan_out_after = 0, fan_out_fault = NULL
            FROM unnest(ids, tokens, outcomes, rests) AS f (id, token, outcome, rest)
            WHERE i.id = f.id AND i.lease_token = f.token AND i.lease_expires_at > clock_timestamp()
            RETURNING i.id, i.outcome, i.target_kind, f.rest
        ), audited AS (
            INSERT INTO entitled.audit (store, inbox_id, action, detail)
            SELECT of_store, id, 'unmapped', 'Unmapped store event skipped' FROM finished WHERE outcome = 'unmapped'
        )
        SELECT DISTINCT rest,
            CASE target_kind WHEN 'license' THEN 'no_license_id' WHEN 'subscription' THEN 'no_subscription_id' ELSE target_kind END AS kind
        FROM finished WHERE rest IS NOT NULL OR outcome = 'unmapped' AND target_kind IS NOT NULL
        ORDER BY kind, rest
    LOOP
        IF ended.rest IS NULL THEN
            PERFORM entitled.ask_for_pass(of_store, ended.kind, longest_rest);
        ELSE
            INSERT INTO entitled.pass_rests VALUES (of_store, ended.kind, clock_timestamp() + ended.rest)
            ON CONFLICT (store, kind) DO UPDATE SET until = excluded.until;
            UPDATE entitled.webhook_inbox SET next_attempt_at = least(next_attempt_at, clock_timestamp() + ended.rest)
            WHERE (target_id, target_kind, trusted_store_id) = (0, ended.kind, of_store) AND processed_at IS NULL;
        END IF;
    END LOOP;
END
$$;

-- sql/README.md explains the planner hints in this file.

-- Stores verdicts, and returns a `WriteResult` for each license. The caller must not pass the same license twice.
CREATE OR REPLACE FUNCTION entitled.store_verdicts(
    of_store text, licenses bigint[], verdicts jsonb,
    new_grace interval, new_settle interval, new_sweep_interval interval
) RETURNS TABLE (license bigint, write_result text, changed boolean, at timestamptz)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET timezone = 'UTC'
AS $$
#variable_conflict use_column
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
    locked_at timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH judged AS MATERIALIZED (
        SELECT * FROM entitled.judge_verdicts(verdicts, busy, locked_at)
    ), stored AS (
        UPDATE entitled.access a
        SET valid = v.valid, store_status = v.store_status, expires_at = v.expires_at, entitlements = v.entitlements,
            product = v.latest_product, store_message = v.store_message, verified_at = v.began, last_answer = v.answer,
            grace = new_grace, settle = new_settle, sweep_interval = new_sweep_interval,
            last_error = NULL, failing_since = NULL, failed_at = NULL, retry_at = NULL, reviewed_at = NULL,
            activation_wanted_at = CASE WHEN NOT v.needs_no_activation THEN a.activation_wanted_at END,
            activation = CASE WHEN v.needs_no_activation THEN '{"outcome": "not_needed"}' ELSE a.activation END,
            key_state = CASE WHEN v.bare THEN a.key_state ELSE 'known' END,
            -- If a webhook came after this check began, the verdict may not reflect what the webhook reported. The
            -- license then stays due until a later check gives a verdict.
            owed_since = CASE WHEN a.webhook_at > v.began THEN greatest(v.began, least(a.owed_since, a.webhook_at)) END,
            pasted_at = CASE WHEN NOT (v.valid AND v.is_wanted) THEN a.pasted_at END,
            unmapped_at = CASE WHEN NOT v.valid THEN a.unmapped_at END,
            -- Detect a store that always reports an expiry date of about "now". The sign is that, at two checks in a
            -- row, the date was less than one `settle` ahead or already past, and that the two dates differ. `schedule`
            -- then plans no check for the expiry, because each such check would only cause another.
            expiry_recedes = (
                v.expires_at < v.began + new_settle AND a.expires_at < a.verified_at + new_settle
                AND a.expires_at <> v.expires_at
            ) IS TRUE,
            -- Keep the time at which a valid license first got a bare denial. If the store soon calls the license valid
            -- again, that later check uses this time to notice that the store has contradicted itself.
            first_denied_at = CASE WHEN v.bare THEN coalesce(a.first_denied_at, CASE WHEN a.valid THEN v.began END) END,
            denial_doubted = v.doubted,
            denied_since = CASE WHEN NOT v.valid THEN coalesce(a.denied_since, v.began) END,
            last_valid_entitlements = CASE
                WHEN v.takes_away THEN a.entitlements WHEN NOT v.restores THEN v.owed_entitlements
            END,
            missed_since = CASE
                WHEN v.missed_a_webhook THEN a.verified_at
                WHEN a.changed_at > now() - interval '30 days' THEN a.missed_since
            END,
            override_until = CASE WHEN NOT v.ends_override THEN a.override_until END,
            override_note = CASE WHEN NOT v.ends_override THEN a.override_note END,
            override_entitlements = CASE WHEN NOT v.ends_override THEN a.override_entitlements END,
            changed_at = CASE WHEN v.changed AND a.valid IS NOT NULL THEN v.began ELSE a.changed_at END,
            client_domain = v.client_domain, installation_id = v.installation_id,
            generation = a.generation
                + ((a.client_domain, a.installation_id) <> (v.client_domain, v.installation_id) IS TRUE)::integer,
            refused_at = CASE WHEN NOT v.is_wanted THEN a.refused_at END,
            settings_refused = a.settings_refused AND NOT v.is_wanted
        FROM judged v
        WHERE a.ctid = v.tuple AND v.write_result = 'stored'
        RETURNING v.license, v.cause, v.changed OR v.may_have_lapsed OR v.ends_override AS may_be_news
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, event, CASE WHEN valid THEN 'valid' ELSE 'denied' END,
            format('%s check: the store says %s', cause, coalesce(store_status, 'yes'))
        FROM judged
        WHERE write_result = 'stored' AND (changed OR was_failing OR cause NOT IN ('sweep', 'settle', 'expiry'))
        UNION ALL
        SELECT of_store, license, event, 'override_ended', 'the store gives it access'
        FROM judged WHERE write_result = 'stored' AND ends_override
    ), announced AS (
        SELECT count(*)
        FROM (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM stored WHERE may_be_news) news,
            entitled.announce(news.ids, news.causes)
    )
    SELECT license, write_result, changed, now() FROM judged, announced;
END
$$;

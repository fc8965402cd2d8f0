-- Stores verdicts and schedules each license's next check. Takes each license at most once, and returns a `WriteResult` for it.
CREATE OR REPLACE FUNCTION entitled.store_verdicts(
    of_store text, licenses bigint[], verdicts jsonb, new_grace interval, settle interval, sweep_interval interval, spread float8
) RETURNS TABLE (license bigint, write_result text, changed boolean, at timestamptz)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET timezone = 'UTC'
AS $$
#variable_conflict use_column
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
BEGIN
    RETURN QUERY
    WITH judged AS MATERIALIZED (
        SELECT v.*, a.ctid AS tuple, latest.webhook, expecting.since AS expecting_since,
            CASE
                WHEN v.license = ANY (busy) THEN 'busy'
                WHEN a.verified_at >= v.began THEN 'outrun'
                -- A check confirms a denial only if it knows that the license is valid.
                WHEN a.generation <> v.generation OR a.valid AND NOT v.valid AND NOT v.was_valid THEN 'void'
                ELSE 'stored'
            END AS write_result,
            a.last_error IS NOT NULL AS was_failing, CASE a.key_state WHEN 'known' THEN 'known' ELSE v.key_state END AS next_key_state,
            a.valid AND (NOT v.valid OR v.entitlements = '{}' AND a.entitlements <> '{}') AS takes_away,
            back.restores, back.restores AND a.override_until_valid AND a.override_until IS NOT NULL AS ends_override,
            -- No webhook is sent for an expiry. A date that moves on with the clock is no renewal.
            v.cause IN ('sweep', 'expiry', 'probe') AND CASE
                WHEN v.valid THEN v.expires_at - a.expires_at > v.began - a.verified_at + interval '1 day' OR NOT a.valid AND v.expires_at > a.expires_at
                ELSE a.valid AND v.store_status !~* 'expired|other_product'
            END AS missed_a_webhook,
            (a.valid, a.store_status, a.expires_at, a.entitlements)
                IS DISTINCT FROM (v.valid, v.store_status, v.expires_at, v.entitlements) AS changed,
            a.due_at + a.grace <= clock_timestamp() AS may_have_lapsed,
            -- The store's clock counts whole seconds.
            CASE WHEN v.valid AND v.expires_at > v.began AND NOT expiry.recedes THEN v.expires_at + interval '1s' END AS expiry_at,
            entitled.follow_up_at(expecting.since, v.began, settle) AS follow_up_at,
            v.began + sweep_interval * (1 - spread * random()) AS sweep_at
        FROM jsonb_to_recordset(verdicts) AS v (
            license bigint, generation integer, was_valid boolean, began timestamptz, answer text, inactive boolean,
            event bigint, cause text, webhook_at timestamptz, key_state text, client_domain text, installation_id text, is_wanted boolean,
            valid boolean, store_status text, expires_at timestamptz, entitlements jsonb, product text, store_message text
        ),
            LATERAL (SELECT ctid, * FROM entitled.access WHERE license = v.license OFFSET 0) a,
            LATERAL (SELECT greatest(a.webhook_at, v.webhook_at) AS webhook, v.valid AND v.expires_at < v.began + settle AS expiring) latest,
            LATERAL (SELECT v.valid AND (v.entitlements <> '{}' OR coalesce(a.last_valid_entitlements, '{}') = '{}') AS restores) back,
            -- An expiry that moves on by seconds at every check is not chased.
            LATERAL (SELECT (expiring AND a.expires_at <> v.expires_at AND a.expires_at < a.verified_at + settle) IS TRUE AS recedes) expiry,
            -- A webhook is followed up even if a change has shown, since that may be an earlier one from a cache.
            LATERAL (SELECT greatest(
                a.expecting_since, latest.webhook,
                CASE WHEN NOT v.valid AND a.valid IS NOT FALSE THEN v.began END,
                CASE WHEN expiring AND NOT expiry.recedes THEN least(v.expires_at, v.began) END
            ) AS since) expecting
    ), stored AS (
        UPDATE entitled.access a
        SET valid = v.valid, store_status = v.store_status, expires_at = v.expires_at, entitlements = v.entitlements,
            product = v.product, store_message = v.store_message, verified_at = v.began, grace = new_grace, first_denied_at = NULL, retry_at = NULL,
            last_error = NULL, last_answer = v.answer, inactive_at = CASE WHEN v.inactive THEN v.began END,
            denied_since = CASE WHEN NOT v.valid THEN coalesce(a.denied_since, v.began) END,
            last_valid_entitlements = CASE WHEN v.takes_away THEN a.entitlements WHEN NOT v.restores THEN a.last_valid_entitlements END,
            last_valid_at = CASE WHEN v.valid THEN NULL WHEN a.valid THEN a.verified_at ELSE a.last_valid_at END,
            missed_since = CASE WHEN v.missed_a_webhook THEN a.verified_at WHEN a.changed_at > now() - interval '30 days' THEN a.missed_since END,
            override_entitlements = CASE WHEN NOT v.ends_override THEN a.override_entitlements END,
            lost_at = CASE WHEN v.takes_away THEN clock_timestamp() WHEN NOT v.restores THEN a.lost_at END,
            override_until = CASE WHEN NOT v.ends_override THEN a.override_until END,
            override_note = CASE WHEN NOT v.ends_override THEN a.override_note END,
            changed_at = CASE WHEN v.changed AND a.valid IS NOT NULL THEN v.began ELSE a.changed_at END,
            client_domain = v.client_domain, installation_id = v.installation_id,
            generation = a.generation + ((a.client_domain, a.installation_id) <> (v.client_domain, v.installation_id) IS TRUE)::integer,
            refused_at = CASE WHEN NOT v.is_wanted THEN a.refused_at END, settings_refused = a.settings_refused AND NOT v.is_wanted,
            key_state = v.next_key_state, webhook_at = v.webhook, expecting_since = v.expecting_since, due_at = due.at,
            due_source = CASE
                WHEN due.at = v.expiry_at THEN 'expiry'
                WHEN due.at = v.follow_up_at AND v.webhook = v.expecting_since THEN 'settle'
                ELSE 'sweep'
            END,
            review_at = least(due.at, a.override_until, CASE WHEN a.check_wanted THEN a.review_at END)
        FROM judged v, LATERAL (
            SELECT CASE v.next_key_state
                WHEN 'typo' THEN entitled.typo_due_at(v.expecting_since, v.began, settle)
                ELSE least(v.expiry_at, v.follow_up_at, v.sweep_at)
            END AS at
        ) due
        WHERE a.ctid = v.tuple AND v.write_result = 'stored'
        RETURNING v.license, v.cause, v.changed OR v.may_have_lapsed OR v.ends_override AS may_be_news
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, event, CASE WHEN valid THEN 'valid' ELSE 'denied' END,
            format('%s check: the store says %s', cause, coalesce(store_status, 'yes'))
        FROM judged
        WHERE write_result = 'stored' AND (changed OR was_failing OR cause NOT IN ('sweep', 'settle', 'expiry', 'probe'))
        UNION ALL
        SELECT of_store, license, event, 'override_ended', 'the store gives it access'
        FROM judged WHERE write_result = 'stored' AND ends_override
    ), announced AS (
        SELECT count(*) FROM (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM stored WHERE may_be_news) news,
            entitled.announce(news.ids, news.causes)
    )
    SELECT license, write_result, changed, now() FROM judged, announced;
END
$$;

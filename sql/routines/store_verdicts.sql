-- Takes each license at most once. The fate of its verdict is 'stored'; 'outrun' by a later check's;
-- 'void', because the identity changed meanwhile; or 'busy'.
CREATE OR REPLACE FUNCTION entitled.store_verdicts(
    of_store text, new_grace interval, settle interval, licenses bigint[], generations integer[], ids_versions integer[],
    began_at timestamptz[], valids boolean[], store_statuses text[], expiries timestamptz[], entitlement_texts text[],
    answers text[], doubts timestamptz[], next_checks timestamptz[], next_sources text[],
    webhook_times timestamptz[], webhooks bigint[], inbox_ids bigint[], causes text[], inactives boolean[]
) RETURNS TABLE (license bigint, fate text, changed boolean, had_verdict boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
BEGIN
    RETURN QUERY
    WITH judged AS MATERIALIZED (
        SELECT v.*, a.ctid AS tuple,
            CASE
                WHEN v.license = ANY (busy) THEN 'busy'
                WHEN a.generation <> v.generation THEN 'void'
                WHEN a.verified_at BETWEEN v.began AND clock_timestamp() THEN 'outrun'
                ELSE 'stored'
            END AS fate,
            a.valid IS NOT NULL AS had_verdict,
            a.last_error IS NOT NULL AS was_failing,
            a.valid AND (NOT v.valid OR v.entitlements = '{}' AND a.entitlements <> '{}')
                -- It was valid until its identity changed.
                OR a.valid IS NULL AND NOT v.valid AND a.last_valid_entitlements IS NOT NULL AND a.denied_since IS NULL AS takes_away,
            v.valid AND (v.entitlements <> '{}' OR coalesce(a.last_valid_entitlements, '{}') = '{}') AS restores,
            v.valid AND a.override_by_import AND a.override_until IS NOT NULL AS ends_override,
            (a.valid, a.store_status, a.expires_at, a.entitlements)
                IS DISTINCT FROM (v.valid, v.store_status, v.expires_at, v.entitlements) AS changed,
            a.verified_at + a.grace <= clock_timestamp() AS may_have_lapsed,
            greatest(a.webhook_at, v.webhook_at) AS last_webhook_at,
            least(
                v.next_check_at,
                CASE WHEN greatest(a.webhook_at, v.webhook_at) + settle > v.began THEN greatest(a.webhook_at, v.webhook_at) + settle END,
                -- Webhooks may have passed it by until its new ids were committed.
                CASE WHEN a.ids_version <> v.ids_version THEN a.next_check_at END
            ) AS due_at
        FROM unnest(
            licenses, generations, ids_versions, began_at, valids, store_statuses, expiries, entitlement_texts::jsonb[],
            answers, doubts, next_checks, next_sources, webhook_times, webhooks, inbox_ids, causes, inactives
        ) AS v (
            license, generation, ids_version, began, valid, store_status, expires_at, entitlements,
            answer, doubtful_since, next_check_at, next_source, webhook_at, webhook, inbox_id, cause, inactive
        ),
            LATERAL (SELECT ctid, * FROM entitled.access WHERE license = v.license OFFSET 0) a
    ), stored AS (
        UPDATE entitled.access a
        SET valid = v.valid, store_status = v.store_status, expires_at = v.expires_at, entitlements = v.entitlements,
            verified_at = v.began, grace = new_grace, doubtful_since = v.doubtful_since, first_denied_at = NULL,
            last_error = NULL, last_answer = v.answer, inactive_at = CASE WHEN v.inactive THEN v.began END,
            denied_since = CASE WHEN NOT v.valid THEN coalesce(a.denied_since, v.began) END,
            last_valid_entitlements = CASE
                -- A store that is going wrong may first strip a license, and then deny it.
                WHEN v.takes_away AND a.valid AND (a.lost_at > now() - interval '7 days') IS NOT TRUE THEN a.entitlements
                WHEN NOT v.restores THEN a.last_valid_entitlements
            END,
            lost_at = CASE WHEN v.takes_away THEN clock_timestamp() WHEN NOT v.restores THEN a.lost_at END,
            override_until = CASE WHEN NOT v.ends_override THEN a.override_until END,
            override_note = CASE WHEN NOT v.ends_override THEN a.override_note END,
            webhook_at = v.last_webhook_at,
            webhook = CASE WHEN v.last_webhook_at = v.webhook_at THEN v.webhook ELSE a.webhook END,
            next_check_at = v.due_at,
            next_check_source = CASE v.due_at
                WHEN v.last_webhook_at + settle THEN 'settle' WHEN v.next_check_at THEN v.next_source ELSE a.next_check_source
            END,
            review_at = least(v.due_at, CASE WHEN v.valid THEN v.began + new_grace END, a.override_until)
        FROM judged v
        WHERE a.ctid = v.tuple AND v.fate = 'stored'
        RETURNING v.license, v.cause, v.changed OR v.may_have_lapsed OR v.ends_override AS may_be_news
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, inbox_id, CASE WHEN valid THEN 'valid' ELSE 'denied' END,
            format('%s check: the store says %s', cause, coalesce(store_status, 'yes'))
        FROM judged
        WHERE fate = 'stored' AND (changed OR was_failing OR cause NOT IN ('sweep', 'expiry', 'probe'))
        UNION ALL
        SELECT of_store, license, inbox_id, 'override_ended', 'the import''s, at its first valid verdict'
        FROM judged WHERE fate = 'stored' AND ends_override
    ), announced AS (
        SELECT count(*) FROM (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM stored WHERE may_be_news) news,
            entitled.announce(news.ids, news.causes)
    )
    SELECT license, fate, changed, had_verdict FROM judged, announced;
END
$$;

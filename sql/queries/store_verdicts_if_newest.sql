-- Fencing: an answer is dropped if a later check has a verdict, or the license's identity changed.
-- Rows are locked in id order, so that two instances' batches cannot deadlock.
WITH newest AS MATERIALIZED (
    SELECT v.*, l.last_error IS NOT NULL AS was_failing,
        l.valid IS NOT NULL AS had_verdict,
        (l.valid, l.store_status, l.expires_at, l.entitlements)
            IS DISTINCT FROM (v.valid, v.store_status, v.expires_at, v.entitlements) AS changed,
        l.verified_at + l.grace <= clock_timestamp() AS may_have_lapsed,
        l.outdated_at >= v.began AS outdated,
        greatest(l.settle_at, v.settle_at) AS last_settle_at
    FROM unnest($3, $4, $5, $6, $7, $8, $9::jsonb[], $10, $11, $12, $13, $14, $15, $16, $17) AS v (
        id, generation, began, valid, store_status, expires_at, entitlements, answer,
        doubtful_since, sweep_at, sweep_source, settle_at, settle_for, inbox_id, source
    )
    JOIN entitled.licenses l ON l.id = v.id AND l.generation = v.generation
    WHERE l.verified_at IS NULL OR l.verified_at < v.began
    ORDER BY l.id
    FOR NO KEY UPDATE OF l
), stored AS (
    UPDATE entitled.licenses l
    SET valid = v.valid, store_status = v.store_status, expires_at = v.expires_at,
        entitlements = v.entitlements, verified_at = v.began, grace = $2,
        doubtful_since = v.doubtful_since, last_error = NULL, last_answer = v.answer,
        due_at = CASE WHEN v.outdated THEN l.outdated_at ELSE v.sweep_at END,
        sweep_at = CASE WHEN v.outdated THEN l.outdated_at ELSE v.sweep_at END,
        sweep_source = v.sweep_source,
        settle_at = CASE WHEN v.last_settle_at > v.began THEN v.last_settle_at END,
        settle_for = CASE WHEN v.last_settle_at = v.settle_at THEN v.settle_for ELSE l.settle_for END,
        review_at = least(
            CASE WHEN v.valid THEN v.began + $2 END,
            CASE WHEN l.override_until >= l.review_at THEN l.override_until END
        )
    FROM newest v
    WHERE l.id = v.id
    RETURNING l.id, l.license_id, l.valid, l.store_status, v.inbox_id, v.source, v.changed, v.had_verdict,
        v.was_failing, v.may_have_lapsed
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT $1, id, inbox_id, CASE WHEN valid THEN 'valid' ELSE 'denied' END,
        format('%s check: the store says %s', source, coalesce(store_status, 'yes'))
    FROM stored
    WHERE changed OR was_failing OR source NOT IN ('sweep', 'expiry')
)
SELECT id, license_id, valid, store_status, source, changed, had_verdict,
    (SELECT entitled.announce(array_agg(id), array_agg(source)) FROM stored WHERE changed OR may_have_lapsed) AS announced
FROM stored

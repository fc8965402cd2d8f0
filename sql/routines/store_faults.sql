-- Notes why these licenses got no verdict, and returns a `WriteResult` for each. They are reviewed within `review_interval`,
-- which gives each a row in the background if its own has failed by then. A typo has a schedule of its own.
CREATE OR REPLACE FUNCTION entitled.store_faults(
    of_store text, licenses bigint[], faults jsonb, review_interval interval, backoff_base interval
)
RETURNS TABLE (license bigint, write_result text, changed boolean, at timestamptz)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
BEGIN
    RETURN QUERY
    WITH judged AS MATERIALIZED (
        SELECT f.*, a.last_error IS DISTINCT FROM f.error AS is_new, CASE WHEN f.key_state = 'typo' AND a.key_state <> 'known' THEN
            greatest(f.retry_at, entitled.typo_due_at(a.expecting_since, f.began, backoff_base))
        END AS typo_due_at, CASE
            WHEN f.license = ANY (busy) THEN 'busy'
            WHEN a.verified_at >= f.began THEN 'outrun'
            WHEN a.generation <> f.generation THEN 'void'
            ELSE 'stored'
        END AS write_result
        FROM jsonb_to_recordset(faults) AS f (
            license bigint, generation integer, began timestamptz, answer text, inactive boolean, event bigint,
            key_state text, error text, retry_at timestamptz, denied_at timestamptz
        ),
            LATERAL (SELECT * FROM entitled.access WHERE license = f.license OFFSET 0) a
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, event, 'no_verdict', error FROM judged WHERE write_result = 'stored' AND is_new
    ), marked AS (
        UPDATE entitled.access a
        SET last_error = f.error, retry_at = f.retry_at, last_answer = coalesce(f.answer, a.last_answer),
            first_denied_at = least(a.first_denied_at, f.denied_at), inactive_at = CASE WHEN f.inactive THEN f.began END,
            key_state = CASE WHEN f.typo_due_at IS NULL THEN a.key_state ELSE 'typo' END, due_at = coalesce(f.typo_due_at, a.due_at),
            expecting_since = coalesce(a.expecting_since, CASE WHEN f.typo_due_at IS NOT NULL THEN f.began END),
            review_at = least(coalesce(f.typo_due_at, least(a.review_at, now() + review_interval)), a.override_until)
        FROM judged f WHERE a.license = f.license AND f.write_result = 'stored'
    )
    SELECT license, write_result, false, now() FROM judged;
END
$$;

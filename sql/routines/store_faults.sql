-- sql/README.md explains the planner hints in this file.

-- Records why the given licenses got no verdict, and returns a `WriteResult` for each license. The caller must not pass
-- the same license twice.
CREATE OR REPLACE FUNCTION entitled.store_faults(
    of_store text, licenses bigint[], faults jsonb,
    new_settle interval, new_backoff_base interval, new_sweep_interval interval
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
        SELECT f.*, a.last_error IS DISTINCT FROM f.error AS is_new, CASE
            WHEN f.license = ANY (busy) THEN 'busy'
            WHEN a.verified_at >= f.began THEN 'outrun'
            WHEN a.generation <> f.generation THEN 'void'
            ELSE 'stored'
        END AS write_result
        FROM jsonb_to_recordset(faults) AS f (
            license bigint, generation integer, began timestamptz, answer text, event bigint,
            error text, retry_at timestamptz, denied_at timestamptz
        ), LATERAL (SELECT * FROM entitled.access WHERE license = f.license OFFSET 0) a
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, event, 'no_verdict', error FROM judged WHERE write_result = 'stored' AND is_new
    ), marked AS (
        UPDATE entitled.access a
        SET last_error = f.error, last_answer = coalesce(f.answer, a.last_answer),
            failing_since = coalesce(a.failing_since, f.began), failed_at = greatest(a.failed_at, f.began),
            retry_at = f.retry_at, first_denied_at = least(a.first_denied_at, f.denied_at),
            reviewed_at = NULL, backoff_base = new_backoff_base,
            -- A valid license keeps the `settle` and `sweep_interval` that were stored with its verdict. The time when
            -- the license became due is computed from those two values, so new values would move the start of its
            -- grace.
            settle = CASE WHEN a.valid THEN a.settle ELSE new_settle END,
            sweep_interval = CASE WHEN a.valid THEN a.sweep_interval ELSE new_sweep_interval END
        FROM judged f WHERE a.license = f.license AND f.write_result = 'stored'
    )
    SELECT license, write_result, false, now() FROM judged;
END
$$;

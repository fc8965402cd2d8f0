-- For webhooks that a verdict satisfied without being stored along with them. Returns the licenses that were busy.
CREATE OR REPLACE FUNCTION entitled.schedule_settles(
    settle interval, licenses bigint[], webhook_times timestamptz[], webhooks bigint[]
) RETURNS SETOF bigint
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
BEGIN
    UPDATE entitled.access a
    SET webhook_at = w.at, webhook = w.inbox_id,
        next_check_at = least(a.next_check_at, w.at + settle),
        next_check_source = CASE WHEN w.at + settle < a.next_check_at THEN 'settle' ELSE a.next_check_source END,
        review_at = least(a.review_at, w.at + settle)
    FROM unnest(licenses, webhook_times, webhooks) AS w (license, at, inbox_id)
    WHERE a.license = w.license AND w.license <> ALL (busy)
      AND (a.webhook_at >= w.at) IS NOT TRUE AND NOT entitled.satisfies(a.verified_at, w.at + settle);
    RETURN QUERY SELECT unnest(busy);
END
$$;

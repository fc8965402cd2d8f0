-- Over one page of licenses, brings forward each check that is further from its verdict than the interval
-- allows, or whose verdict is from the future. Never into the past, which would eat into grace.
WITH page AS MATERIALIZED (
    SELECT license, store = ANY ($stores) AND next_check_at > clock_timestamp()
        AND (next_check_at > verified_at + $interval OR verified_at > clock_timestamp()) AS too_late,
        store = ANY ($stores) AND last_error IS NOT NULL AS backing_off
    FROM entitled.access WHERE license > $after ORDER BY license LIMIT $limit
), free AS MATERIALIZED (
    SELECT license, CASE WHEN verified_at <= clock_timestamp() THEN verified_at + $interval * (1 - $spread * random()) END AS at
    FROM entitled.access WHERE license = ANY (ARRAY(SELECT license FROM page WHERE too_late))
    FOR NO KEY UPDATE SKIP LOCKED
), moved AS (
    UPDATE entitled.access a
    SET next_check_at = least(a.next_check_at, greatest(now(), free.at)), next_check_source = 'sweep',
        review_at = least(a.review_at, greatest(now(), free.at))
    FROM free WHERE a.license = free.license
), hastened AS (
    UPDATE entitled.webhook_inbox SET next_attempt_at = now() + $interval
    WHERE target_id = ANY (ARRAY(SELECT license FROM page WHERE backing_off)) AND target_kind = 'own' AND processed_at IS NULL
      AND background AND next_attempt_at > now() + $interval
)
SELECT CASE WHEN count(*) = $limit THEN max(license) END AS more_after,
    count(*) FILTER (WHERE too_late) > (SELECT count(*) FROM free) AS skipped_some
FROM page

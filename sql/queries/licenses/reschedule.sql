-- Over one page of licenses, brings forward each check that is further from its verdict than the interval allows.
-- Never into the past, which would eat into grace.
WITH page AS MATERIALIZED (
    SELECT license, store = ANY ($stores) AND due_at > greatest(now(), verified_at + $interval) AS too_late
    FROM entitled.access WHERE license > $after ORDER BY license LIMIT $limit
), free AS MATERIALIZED (
    SELECT license, greatest(now(), verified_at + $interval * (1 - $spread * random())) AS at
    FROM entitled.access WHERE license = ANY (ARRAY(SELECT license FROM page WHERE too_late))
    FOR NO KEY UPDATE SKIP LOCKED
), moved AS (
    UPDATE entitled.access a SET due_at = least(a.due_at, free.at), due_source = 'sweep', review_at = least(a.review_at, free.at)
    FROM free WHERE a.license = free.license
)
SELECT CASE WHEN count(*) = $limit THEN max(license) END AS more_after,
    count(*) FILTER (WHERE too_late) > (SELECT count(*) FROM free) AS skipped_some
FROM page

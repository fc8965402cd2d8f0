-- Without a length it clears them.
WITH selected AS MATERIALIZED (
    SELECT license FROM entitled.access
    WHERE license IN (SELECT id FROM entitled.license_states
                      WHERE ($license IS NULL OR id = $license) AND ($store IS NULL OR store = $store)
                        AND ($reason IS NULL OR reason = $reason) AND ($length IS NOT NULL OR reason = 'override'))
    ORDER BY license FOR NO KEY UPDATE
), changed AS (
    UPDATE entitled.access a
    SET override_until = now() + $length, override_note = $note, review_at = least(review_at, now() + $length)
    FROM selected WHERE a.license = selected.license
    RETURNING a.license, a.store, a.override_until,
        CASE WHEN $length IS NULL THEN 'override_cleared' ELSE 'override' END AS cause
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, license, cause, 'until ' || date_trunc('second', override_until) || ': ' || $note FROM changed
)
SELECT count, (SELECT count(*) FROM entitled.announce(ids, causes)) AS announced
FROM (SELECT count(*), array_agg(license) AS ids, array_agg(cause) AS causes FROM changed) all_changed

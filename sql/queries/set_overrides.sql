-- $1 license, $2 store, $3 reason select; $4 is the length, or NULL to clear; $5 the note.
WITH selected AS MATERIALIZED (
    SELECT id FROM entitled.licenses
    WHERE id IN (SELECT id FROM entitled.license_states
                 WHERE ($1 IS NULL OR id = $1) AND ($2 IS NULL OR store = $2) AND ($3 IS NULL OR reason = $3)
                   AND ($4 IS NOT NULL OR reason = 'override'))
    ORDER BY id FOR NO KEY UPDATE
), changed AS (
    UPDATE entitled.licenses l
    SET override_until = now() + $4, override_note = $5, review_at = least(review_at, now() + $4)
    FROM selected WHERE l.id = selected.id
    RETURNING l.id, l.store, l.override_until,
        CASE WHEN $4 IS NULL THEN 'override_cleared' ELSE 'override' END AS cause
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, cause, 'until ' || date_trunc('second', override_until) || ': ' || $5 FROM changed
)
SELECT count(*), entitled.announce(array_agg(id), array_agg(cause)) FROM changed

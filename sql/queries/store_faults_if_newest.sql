WITH newest AS MATERIALIZED (
    SELECT f.*, l.last_error IS DISTINCT FROM f.cause AS news
    FROM unnest($2, $3, $4, $5, $6, $7) AS f (id, generation, began, cause, answer, inbox_id)
    JOIN entitled.licenses l ON l.id = f.id AND l.generation = f.generation
    WHERE l.verified_at IS NULL OR l.verified_at < f.began
    ORDER BY l.id
    FOR NO KEY UPDATE OF l
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT $1, id, inbox_id, 'no_verdict', cause FROM newest WHERE news
)
UPDATE entitled.licenses l
SET last_error = f.cause, last_answer = coalesce(f.answer, l.last_answer)
FROM newest f
WHERE l.id = f.id

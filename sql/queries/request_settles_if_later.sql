WITH later AS MATERIALIZED (
    SELECT s.*
    FROM unnest($1, $2, $3) AS s (id, at, inbox_id)
    JOIN entitled.licenses l ON l.id = s.id
    WHERE l.verified_at < s.at AND (l.settle_at IS NULL OR l.settle_at < s.at)
    ORDER BY l.id
    FOR NO KEY UPDATE OF l
)
UPDATE entitled.licenses l SET settle_at = s.at, settle_for = s.inbox_id FROM later s WHERE l.id = s.id

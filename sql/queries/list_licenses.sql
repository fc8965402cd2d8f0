-- Planned with its values, so the filters that are NULL fall away.
SELECT * FROM entitled.license_states
WHERE id > $1
  AND ($3 IS NULL OR store = $3)
  AND ($4 IS NULL OR license_id = $4)
  AND ($5 IS NULL OR subscription_id = $5)
  AND ($6 IS NULL OR account = $6)
  AND ($7 IS NULL OR entitled = $7)
  AND ($8 IS NULL OR reason = $8)
  AND ($9 IS NULL OR stale = $9)
ORDER BY id
LIMIT $2

-- Returns the license whose id is `license`. If that parameter is NULL, returns the store's valid license with the
-- lowest id. If the store has no valid license, returns its license with the lowest id.
(SELECT * FROM entitled.licenses_to_check
 WHERE store = $store AND ($license IS NULL AND valid OR id = $license) ORDER BY id LIMIT 1)
UNION ALL
(SELECT * FROM entitled.licenses_to_check WHERE store = $store AND $license IS NULL ORDER BY id LIMIT 1)
LIMIT 1

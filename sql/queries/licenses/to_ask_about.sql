-- Returns the given license. If none is given, returns the store's first valid license, or else its first license.
(SELECT * FROM entitled.licenses_to_check
 WHERE store = $store AND ($license IS NULL AND valid OR id = $license) ORDER BY id LIMIT 1)
UNION ALL
(SELECT * FROM entitled.licenses_to_check WHERE store = $store AND $license IS NULL ORDER BY id LIMIT 1)
LIMIT 1

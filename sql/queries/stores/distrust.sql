-- Returns whether the store had been trusted.
UPDATE entitled.stores s SET distrusted_until = now() + $length
FROM (SELECT * FROM entitled.stores WHERE store = $store FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING (before.distrusted_until > now()) IS NOT TRUE

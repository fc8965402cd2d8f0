-- Distrusts a store for the given time, and returns whether the store was trusted until now.
UPDATE entitled.stores s SET distrusted_until = now() + $length
FROM (SELECT * FROM entitled.stores WHERE store = $store FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING (before.distrusted_until > now()) IS NOT TRUE

-- Marks a store's bare denials as not to be trusted for the next `length` of time. Returns true if the store did not
-- already have that mark.
UPDATE entitled.stores s SET distrusted_until = now() + $length
FROM (SELECT * FROM entitled.stores WHERE store = $store FOR NO KEY UPDATE) before
WHERE s.store = $store
RETURNING (before.distrusted_until > now()) IS NOT TRUE

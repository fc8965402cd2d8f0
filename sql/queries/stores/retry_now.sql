-- Requests an immediate retry of the inbox rows and licenses that are backing off at the given stores, and an immediate
-- probe of each store that is down. The statement also clears any reduced rate of calls, because the operator may have
-- raised the store's own rate limit. The reduced rate stays if the store is asking for fewer calls at this moment
-- (`throttled`).
UPDATE entitled.stores
SET retry_wanted_at = now(), probe_at = CASE WHEN down_since IS NOT NULL THEN now() END,
    rate = CASE WHEN throttled THEN rate END
WHERE store = ANY (ARRAY(
    SELECT store FROM entitled.stores WHERE store = ANY ($stores) ORDER BY store FOR NO KEY UPDATE
))

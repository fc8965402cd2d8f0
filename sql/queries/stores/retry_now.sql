-- Asks for a retry of everything that is backing off at the given stores. A store's rate limit may have been raised
-- too, so each store gets its full rate again, unless the store is throttling at this moment.
UPDATE entitled.stores
SET retry_wanted_at = now(), probe_at = CASE WHEN down_since IS NOT NULL THEN now() END,
    rate = CASE WHEN throttled THEN rate END
WHERE store = ANY (ARRAY(
    SELECT store FROM entitled.stores WHERE store = ANY ($stores) ORDER BY store FOR NO KEY UPDATE
))

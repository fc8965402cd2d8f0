-- The store's limit may have been raised too, so it gets its full rate again, unless it is throttling at this moment.
UPDATE entitled.stores
SET retry_wanted_at = now(), probe_at = CASE WHEN down_since IS NOT NULL THEN now() END,
    rate = CASE WHEN throttled THEN rate END
WHERE store = ANY (ARRAY(SELECT store FROM entitled.stores WHERE store = ANY ($stores) ORDER BY store FOR NO KEY UPDATE))

WITH rested AS MATERIALIZED (
    SELECT store, unmapped_licenses, unmapped_subscriptions FROM entitled.stores
    WHERE (unmapped_licenses OR unmapped_subscriptions) AND brought_forward_at <= now() - $1
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
)
UPDATE entitled.stores s
SET unmapped_licenses = false, unmapped_subscriptions = false, brought_forward_at = now()
FROM rested r WHERE s.store = r.store
RETURNING r.store, r.unmapped_licenses AS licenses, r.unmapped_subscriptions AS subscriptions

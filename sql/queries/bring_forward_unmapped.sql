-- One page of $1 licenses, of a store whose pass is under way. Those without ids are swept within $2.
WITH pass AS MATERIALIZED (
    SELECT store, forward_after, forward_licenses, forward_subscriptions FROM entitled.stores
    WHERE forward_after IS NOT NULL LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
), page AS MATERIALIZED (
    SELECT l.id FROM pass,
        LATERAL (SELECT id FROM entitled.licenses WHERE store = pass.store AND id > forward_after ORDER BY id LIMIT $1) l
), unknown AS MATERIALIZED (
    SELECT id FROM entitled.licenses l, pass
    WHERE id = ANY (ARRAY(SELECT id FROM page))
      AND (forward_licenses AND license_id IS NULL OR forward_subscriptions AND subscription_id IS NULL)
    FOR NO KEY UPDATE OF l SKIP LOCKED
), brought AS (
    UPDATE entitled.licenses
    SET sweep_at = least(sweep_at, now() + $2), due_at = least(due_at, now() + $2), outdated_at = now()
    WHERE id = ANY (ARRAY(SELECT id FROM unknown))
)
UPDATE entitled.stores s SET forward_after = (SELECT max(id) FROM page) FROM pass WHERE s.store = pass.store

-- Defines `filtered`, the licenses that match a filter. The caller appends the rest of the statement. A condition whose
-- parameter is NULL is ignored, and costs nothing, because Postgres knows the parameter values when it plans the
-- statement.
WITH filtered AS NOT MATERIALIZED (
    SELECT * FROM entitled.license_states
    WHERE id > $after AND license > $after
      AND ($store IS NULL OR store = $store)
      AND ($license_id IS NULL OR license_id = $license_id)
      AND ($subscription_id IS NULL OR subscription_id = $subscription_id
           AND id = ANY (ARRAY(SELECT s.license FROM entitled.subscriptions s
                          WHERE s.subscription_id = $subscription_id AND s.license > $after)))
      AND ($account IS NULL OR account = $account)
      AND ($entitled IS NULL OR entitled = $entitled)
      AND ($reason IS NULL OR reason = $reason)
      AND ($denied_since IS NULL OR id = ANY (ARRAY(SELECT license FROM entitled.lost_licenses($denied_since)))
           AND ($reason IS NOT NULL OR reason <> 'override'))
      AND ($store_status IS NULL OR lower(store_status) = lower($store_status))
      AND ($product IS NULL OR lower(product) = lower($product))
      AND ($stale IS NULL OR stale = $stale)
      AND ($store_disagrees IS NULL OR store_disagrees = $store_disagrees)
)

-- If the store's next probe is due, claims that probe for this instance and returns the store. Moving `probe_at` ahead
-- by `lease` keeps other instances from probing too. When the probe ends, its result overwrites `probe_at`.
UPDATE entitled.stores SET probe_at = now() + $lease
WHERE store = $store AND probe_at <= now() AND paused_at IS NULL RETURNING store

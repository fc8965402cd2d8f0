-- Moving `probe_at` on leases the probe to this instance. Its result sets the real time.
UPDATE entitled.stores SET probe_at = now() + $lease WHERE store = $store AND probe_at <= now() AND paused_at IS NULL RETURNING store

-- Leases a due probe to this instance by moving `probe_at` ahead, so that no other instance probes too. The probe's
-- result later sets the real time of the next probe.
UPDATE entitled.stores SET probe_at = now() + $lease
WHERE store = $store AND probe_at <= now() AND paused_at IS NULL RETURNING store

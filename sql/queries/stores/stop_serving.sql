-- Marks an instance as stopped. The row is not deleted, so that during a restart `status` does not report that no
-- instance handles the instance's stores.
UPDATE entitled.instances SET stopped = true, seen_at = now() WHERE id = $instance

-- Marks an instance as stopped. The row is kept, because the instance may only be restarting. Without the row, `status`
-- would report that no instance handles its stores.
UPDATE entitled.instances SET stopped = true, seen_at = now() WHERE id = $instance

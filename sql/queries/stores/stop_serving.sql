-- Marks an instance as stopped. The instance's row stays, so that its stores do not look unserved during a restart.
UPDATE entitled.instances SET stopped = true, seen_at = now() WHERE id = $instance

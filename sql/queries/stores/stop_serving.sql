-- Its row stays, so that a restart does not make its stores look unserved.
UPDATE entitled.instances SET stopped = true, seen_at = now() WHERE id = $instance

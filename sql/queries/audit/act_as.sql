-- The audit trail's column takes it as its default.
SELECT set_config('entitled.actor', $actor, true)

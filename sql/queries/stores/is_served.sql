-- Returns whether any running instance is configured for the store. Each instance updates its `seen_at` every minute,
-- so an instance that has not done so for three minutes counts as gone.
SELECT EXISTS (SELECT FROM entitled.instances
               WHERE $store = ANY (stores) AND NOT stopped AND seen_at > now() - interval '3 minutes')

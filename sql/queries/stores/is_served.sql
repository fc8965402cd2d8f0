-- Returns whether a running instance serves the store. Instances report every minute, so three minutes of silence mean
-- that an instance is gone.
SELECT EXISTS (SELECT FROM entitled.instances
               WHERE $store = ANY (stores) AND NOT stopped AND seen_at > now() - interval '3 minutes')

-- Instances report every minute.
SELECT EXISTS (SELECT FROM entitled.instances WHERE $store = ANY (stores) AND NOT stopped AND seen_at > now() - interval '3 minutes')

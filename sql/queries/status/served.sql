-- This is the first part of the statement that returns the status of each store. The other files in this directory are
-- its later parts. This part lists the stores, and finds for each store when an instance that is configured for it was
-- last seen running.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT jsonb_object_keys($settings::jsonb)
), served AS (
    SELECT store, max(seen_at) AS served_at FROM entitled.instances, unnest(stores) AS store
    -- Include stopped instances, because they may only be restarting. The exception is a store that is no longer in the
    -- settings: a restarted instance would not handle that store, so only running instances count for it.
    WHERE NOT stopped OR $settings::jsonb ? store GROUP BY 1
),

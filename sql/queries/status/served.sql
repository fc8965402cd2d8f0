-- Begins the statement that returns the status of each store. Each file of this directory is one step of it.
-- This step finds the stores, and when an instance last served each of them.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT jsonb_object_keys($settings::jsonb)
), served AS (
    SELECT store, max(seen_at) AS served_at FROM entitled.instances, unnest(stores) AS store
    -- A stopped instance still counts, because it may be restarting. A stopped instance does not count for a store that
    -- has been taken out of the settings.
    WHERE NOT stopped OR $settings::jsonb ? store GROUP BY 1
),

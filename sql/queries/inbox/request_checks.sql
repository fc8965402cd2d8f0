-- Without a lane they are made in the background, and are audited together.
queued AS (
    SELECT * FROM entitled.enqueue((
        SELECT array_agg(entitled.ask(store, id, $source, forced => $force, urgent_lane => $lane, not_before => now()) ORDER BY id)
        FROM entitled.licenses WHERE id = ANY (ARRAY(SELECT id FROM selected)) AND NOT $dry_run
    ))
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested', CASE WHEN $force THEN 'forced' END FROM queued WHERE NOT background
    UNION ALL
    SELECT $store, NULL, NULL, 'check_requested', count || ' in the background' FROM page WHERE $lane IS NULL AND NOT $dry_run AND count > 0
)
SELECT page.*, (SELECT min(created_at) FROM queued) AS at FROM page

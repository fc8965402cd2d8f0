-- Without a lane they are made in the background, and only their verdicts are audited.
queued AS (
    SELECT * FROM entitled.enqueue((
        SELECT array_agg(entitled.ask(store, id, $source, forced => $force, urgent_lane => $lane, not_before => now()) ORDER BY id)
        FROM entitled.licenses WHERE id = ANY (ARRAY(SELECT id FROM selected)) AND NOT $dry_run
    ))
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested', CASE WHEN $force THEN 'forced' END FROM queued WHERE NOT background
)
SELECT page.*, (SELECT min(created_at) FROM queued) AS at FROM page

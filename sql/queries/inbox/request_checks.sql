-- Those in the background are audited together.
queued AS (
    SELECT * FROM entitled.enqueue(ARRAY(SELECT id FROM selected WHERE NOT $dry_run), $source, $background, $force)
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested', CASE WHEN forced THEN 'forced' END FROM queued WHERE forced OR NOT background
    UNION ALL
    SELECT $store, NULL, NULL, 'check_requested', count || ' in the background' FROM page
    WHERE $background AND NOT $force AND NOT $dry_run AND count > 0
)
SELECT page.*, CASE WHEN page.count > 0 AND NOT $dry_run THEN now() END AS at, (SELECT count(*) FROM queued) AS queued FROM page

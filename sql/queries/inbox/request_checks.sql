-- This file continues `licenses/selected.sql`, which selects one page of licenses each time that the statement runs.
--
-- Queues a check of each license in `selected`. If `activate` is true, also records that the license is to be activated
-- at the store. Each check gets an audit entry, except that background checks without `force` share one entry for each
-- page, so that a request for many licenses does not flood the audit trail.
activations AS (
    UPDATE entitled.access SET activation_wanted_at = now()
    WHERE license = ANY (ARRAY(SELECT entitled.lock_licenses(ARRAY(
        SELECT id FROM selected WHERE $activate AND NOT $dry_run
    ))))
), queued AS (
    SELECT * FROM entitled.enqueue(ARRAY(SELECT id FROM selected WHERE NOT $dry_run), $source, $background, $force)
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested',
        nullif(concat_ws(', ', CASE WHEN forced THEN 'forced' END, CASE WHEN $activate THEN 'to activate' END), '')
    FROM queued WHERE forced OR NOT background
    UNION ALL
    SELECT $store, NULL, NULL, 'check_requested',
        count || ' in the background' || CASE WHEN $activate THEN ', to activate' ELSE '' END
    FROM page
    WHERE $background AND NOT $force AND NOT $dry_run AND count > 0
)
SELECT page.*, CASE WHEN page.count > 0 AND NOT $dry_run THEN now() END AS at,
    (SELECT count(*) FROM queued) AS queued
FROM page

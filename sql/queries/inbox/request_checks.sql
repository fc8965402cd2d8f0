-- For one license, or for every stale license of a store.
WITH wanted AS (
    SELECT id, store FROM entitled.licenses WHERE id = $license
    UNION ALL
    SELECT license, store FROM entitled.unsettled WHERE $license IS NULL AND store = $store AND stale
), queued AS (
    SELECT queued.*
    FROM (
        SELECT array_agg(entitled.ask(store, id, 'manual', forced => $force,
            urgent_lane => CASE WHEN $license IS NULL THEN 'bulk' ELSE 'single' END) ORDER BY id) AS asks
        FROM wanted GROUP BY id / 10000
    ) batch, entitled.enqueue(batch.asks) queued
), audited AS (
    INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
    SELECT trusted_store_id, target_id, id, 'check_requested', CASE WHEN $force THEN 'forced' END FROM queued
)
SELECT count(*), min(created_at) AS at FROM queued

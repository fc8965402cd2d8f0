-- An unmapped event matters most to a customer without access, who may just have paid. So it is noted on the few
-- licenses that lack its kind of id and were denied or pasted last, and the schedule follows those up.
WITH events AS MATERIALIZED (
    SELECT store,
        license_event_at > now() - $sweep_interval AS about_a_license,
        subscription_event_at > now() - $sweep_interval AS about_a_subscription
    FROM entitled.unmapped_events WHERE NOT noted FOR NO KEY UPDATE SKIP LOCKED
), denied_last AS MATERIALIZED (
    SELECT e.store, few.license
    FROM events e, LATERAL (
        SELECT license FROM (
            -- This is the order of `access_denied_last`. The limit bounds the cost at a store whose licenses have ids.
            SELECT license FROM entitled.access WHERE store = e.store AND NOT valid
            ORDER BY greatest(pasted_at, CASE WHEN last_valid_entitlements IS NOT NULL THEN denied_since END)
                DESC NULLS LAST, expires_at DESC NULLS LAST
            LIMIT 1000
        ) denied
        WHERE (
            SELECT e.about_a_license AND NOT license_id_confirmed
                OR e.about_a_subscription AND NOT subscription_id_confirmed AND has_subscription IS NOT FALSE
            FROM entitled.licenses WHERE id = denied.license
        )
        LIMIT 10
    ) few
), written AS (
    UPDATE entitled.access SET unmapped_at = now()
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.access WHERE license = ANY (ARRAY(SELECT license FROM denied_last))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING license
)
-- If one of the licenses was locked, the next poll tries again.
UPDATE entitled.unmapped_events SET noted = true
WHERE store IN (SELECT store FROM events)
  AND store NOT IN (SELECT store FROM denied_last WHERE license NOT IN (SELECT license FROM written))

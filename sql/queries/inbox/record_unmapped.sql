-- An unmapped event matters most to a customer without access, who may just have paid. This statement therefore sets
-- `unmapped_at` on up to ten denied licenses of the store, and the schedule then checks these licenses again. The
-- statement picks the licenses that were denied or pasted most recently and that lack a confirmed id of the event's
-- kind.
WITH events AS MATERIALIZED (
    SELECT store,
        license_event_at > now() - $sweep_interval AS about_a_license,
        subscription_event_at > now() - $sweep_interval AS about_a_subscription
    FROM entitled.unmapped_events WHERE NOT recorded_on_licenses FOR NO KEY UPDATE SKIP LOCKED
), denied_last AS MATERIALIZED (
    SELECT e.store, few.license
    FROM events e, LATERAL (
        SELECT license FROM (
            -- The ORDER BY matches the index `access_denied_last`. Without the LIMIT, every denied license would be
            -- read at a store whose licenses all have ids.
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
-- A store's events stay unrecorded if any of the chosen licenses was locked, so that the next poll tries again.
UPDATE entitled.unmapped_events SET recorded_on_licenses = true
WHERE store IN (SELECT store FROM events)
  AND store NOT IN (SELECT store FROM denied_last WHERE license NOT IN (SELECT license FROM written))

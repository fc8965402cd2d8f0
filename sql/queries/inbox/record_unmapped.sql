-- Schedules early checks of up to ten denied licenses for each store that has a new unmapped event, which is a webhook
-- that matched no license. The webhook may mean that a customer without access has just paid, and that customer should
-- not have to wait.
--
-- The statement considers only licenses that lack a confirmed id of the kind that the webhook names, and picks those
-- that lost access or were pasted most recently. It sets their `unmapped_at`, from which `schedule` plans the checks.
WITH events AS MATERIALIZED (
    SELECT store,
        license_event_at > now() - $sweep_interval AS about_a_license,
        subscription_event_at > now() - $sweep_interval AS about_a_subscription
    FROM entitled.unmapped_events WHERE NOT recorded_on_licenses FOR NO KEY UPDATE SKIP LOCKED
), denied_last AS MATERIALIZED (
    SELECT e.store, few.license
    FROM events e, LATERAL (
        SELECT license FROM (
            -- The ORDER BY matches the index `access_denied_last`. The LIMIT bounds the search: if all of a store's
            -- licenses have confirmed ids, none passes the filter below, and every denied license would be read.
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
-- Mark each store's events as recorded. Skip a store if another transaction had locked one of its chosen licenses, so
-- that the next run of this statement tries that store again.
UPDATE entitled.unmapped_events SET recorded_on_licenses = true
WHERE store IN (SELECT store FROM events)
  AND store NOT IN (SELECT store FROM denied_last WHERE license NOT IN (SELECT license FROM written))

-- This file continues `licenses/selected.sql`, which selects one page of licenses each time that the statement runs.
--
-- Sets an override on each selected license, or clears the overrides if `length` is NULL. A new override that names no
-- entitlements keeps the entitlements of the override that it replaces.
locked AS MATERIALIZED (
    SELECT * FROM entitled.lock_licenses(ARRAY(SELECT id FROM selected WHERE NOT $dry_run)) AS license
), last_period AS MATERIALIZED (
    SELECT * FROM entitled.last_period($account) WHERE license IN (SELECT license FROM locked)
), changed AS (
    UPDATE entitled.access a
    SET override_until = now() + $length, override_note = $new_note,
        override_entitlements = CASE WHEN $length IS NOT NULL THEN coalesce(
            $entitlements::jsonb, CASE WHEN a.override_until > now() THEN a.override_entitlements END,
            -- Choose the entitlements if neither the request nor a running override supplies any. A valid license gets
            -- NULL, which means that the store's latest answer applies, so the customer can still upgrade during the
            -- override. An override of an account uses the entitlements of the account's last period. A license that
            -- was never valid gets whatever an earlier override gave it, according to the history.
            CASE
                WHEN a.valid THEN NULL
                WHEN $last_period THEN (SELECT entitlements FROM last_period WHERE license = a.license)
                WHEN a.last_valid_entitlements IS NULL THEN entitled.last_given(a.license)
            END,
            -- The store may call a license valid but drop all its entitlements. The override gives the former
            -- entitlements back only if the request used `denied_since` to select the customers who have lost
            -- something. Other requests leave the entitlements empty, because the customer may really have downgraded.
            CASE WHEN $denied_since IS NOT NULL AND a.valid THEN a.last_valid_entitlements END
        ) END,
        override_until_valid = CASE WHEN $reason = 'override' THEN a.override_until_valid ELSE $until_valid END
    FROM locked WHERE a.license = locked.license
    RETURNING a.license, a.store, a.override_until,
        CASE WHEN $length IS NULL THEN 'override_cleared' ELSE 'override' END AS cause
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, license, cause,
        'until ' || date_trunc('second', override_until)
            || coalesce(' with ' || left($entitlements, 200), '') || ': ' || $new_note
    FROM changed
)
SELECT page.*, NULL::timestamptz AS at, (SELECT count(*) FROM entitled.announce(ids, causes)) AS announced
FROM page, (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM changed) all_changed

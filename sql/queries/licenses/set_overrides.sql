-- Without a length it clears them. A new override without entitlements of its own keeps those of the one that it replaces.
locked AS MATERIALIZED (
    SELECT * FROM entitled.lock_licenses(ARRAY(SELECT id FROM selected WHERE NOT $dry_run)) AS license
), changed AS (
    UPDATE entitled.access a
    SET override_until = now() + $length, override_note = $new_note,
        override_entitlements = CASE WHEN $length IS NOT NULL THEN coalesce(
            $entitlements::jsonb, CASE WHEN a.override_until > now() THEN a.override_entitlements END,
            -- A valid license goes on giving whatever the store says, so that the override holds back no upgrade. One that
            -- was never valid has had entitlements only by an earlier override, which the history remembers.
            CASE WHEN a.valid IS NOT TRUE AND ($last_period OR a.last_valid_entitlements IS NULL) THEN
                entitled.last_given(a.license, in_last_period => $last_period)
            END,
            -- A loss of all entitlements is undone only when losses are what was selected. Otherwise it may be a downgrade.
            CASE WHEN $denied_since IS NOT NULL AND a.valid THEN a.last_valid_entitlements END
        ) END,
        override_until_valid = CASE WHEN $reason = 'override' THEN a.override_until_valid ELSE $until_valid END
    FROM locked WHERE a.license = locked.license
    RETURNING a.license, a.store, a.override_until,
        CASE WHEN $length IS NULL THEN 'override_cleared' ELSE 'override' END AS cause
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, license, cause,
        'until ' || date_trunc('second', override_until) || coalesce(' with ' || left($entitlements, 200), '') || ': ' || $new_note
    FROM changed
)
SELECT page.*, NULL::timestamptz AS at, (SELECT count(*) FROM entitled.announce(ids, causes)) AS announced
FROM page, (SELECT array_agg(license) AS ids, array_agg(cause) AS causes FROM changed) all_changed

WITH present AS (
    INSERT INTO entitled.instances (id, stores, seen_at, certificate_setting, certificate_ends_at)
    -- Call `assume_restore` and `excuse_gap` before this instance's row is written. Both use the latest `seen_at` to
    -- measure how long no instance has run, and the new row would make that time zero.
    SELECT $instance, $stores, now(), $certificate_setting, $certificate_ends_at
    WHERE (SELECT entitled.assume_restore() AND entitled.excuse_gap())
    ON CONFLICT (id) DO UPDATE SET stores = excluded.stores, seen_at = excluded.seen_at,
        certificate_setting = excluded.certificate_setting, certificate_ends_at = excluded.certificate_ends_at
    RETURNING id
), long_gone AS (
    -- Delete the instances that have not been seen for a day. The reference to `present` makes Postgres run that INSERT
    -- first. Otherwise this DELETE could remove the latest `seen_at` before `excuse_gap` has read it.
    DELETE FROM entitled.instances WHERE id <> (SELECT id FROM present) AND seen_at < now() - interval '1 day'
)
INSERT INTO entitled.stores (store) SELECT store FROM unnest($stores) AS store ORDER BY store ON CONFLICT DO NOTHING

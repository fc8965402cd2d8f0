WITH present AS (
    INSERT INTO entitled.instances (id, stores, seen_at, certificate_setting, certificate_ends_at)
    -- Both functions run before this instance is recorded, because they measure how long no instance has run.
    SELECT $instance, $stores, now(), $certificate_setting, $certificate_ends_at
    WHERE (SELECT entitled.assume_restore() AND entitled.excuse_gap())
    ON CONFLICT (id) DO UPDATE SET stores = excluded.stores, seen_at = excluded.seen_at,
        certificate_setting = excluded.certificate_setting, certificate_ends_at = excluded.certificate_ends_at
    RETURNING id
), long_gone AS (
    -- Reading `present` makes that step run first. Otherwise this DELETE could remove the instance that ran last before
    -- `excuse_gap` has read its time.
    DELETE FROM entitled.instances WHERE id <> (SELECT id FROM present) AND seen_at < now() - interval '1 day'
)
INSERT INTO entitled.stores (store) SELECT store FROM unnest($stores) AS store ORDER BY store ON CONFLICT DO NOTHING

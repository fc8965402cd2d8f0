WITH present AS (
    INSERT INTO entitled.instances (id, stores, seen_at, certificate_setting, certificate_ends_at)
    -- It must first see how long nobody has been here.
    SELECT $instance, $stores, now(), $certificate_setting, $certificate_ends_at WHERE (SELECT entitled.assume_restore())
    ON CONFLICT (id) DO UPDATE SET stores = excluded.stores, seen_at = excluded.seen_at,
        certificate_setting = excluded.certificate_setting, certificate_ends_at = excluded.certificate_ends_at
), long_gone AS (
    DELETE FROM entitled.instances WHERE id <> $instance AND seen_at < now() - interval '1 day'
)
INSERT INTO entitled.stores (store) SELECT store FROM unnest($stores) AS store ORDER BY store ON CONFLICT DO NOTHING

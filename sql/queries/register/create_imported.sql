-- Inserts a row into `access` for each license that an import has created. `is_audited` is false, so these licenses get
-- no `registered` audit entries. One audit entry covers the whole import instead.
created_access AS (
    INSERT INTO entitled.access (
        license, store, key_state, activation_wanted_at,
        override_until, override_note, override_until_valid, override_entitlements
    )
    SELECT id, store, 'known', CASE WHEN $activate THEN now() END,
        now() + $override_for, CASE WHEN $override_for IS NOT NULL THEN 'import' END, $override_for IS NOT NULL, (
            SELECT entitlements::jsonb FROM pg_temp.import i
            WHERE (i.key_hash, i.store) = (created.key_hash, created.store) AND entitlements IS NOT NULL
            ORDER BY line LIMIT 1
        )
    FROM created
    RETURNING license AS id, store, override_until, false AS is_audited
),

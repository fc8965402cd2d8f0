-- Updates the `access` rows of the existing licenses that the registration changes. It records the facts that decide
-- their next check, and any override that an import gives them.
updated_access AS (
    UPDATE entitled.access a
    SET generation = a.generation + p.new_identity::integer,
        refused_at = CASE WHEN NOT p.new_identity THEN a.refused_at END,
        pasted_at = CASE WHEN p.new_identity OR p.awaits_access THEN now() ELSE a.pasted_at END,
        activation_wanted_at = CASE WHEN p.wants_activation THEN now() ELSE a.activation_wanted_at END,
        key_state = CASE WHEN p.imported THEN 'known' ELSE a.key_state END,
        -- An import queues no checks itself, because there could be very many. It sets `check_wanted`, and the periodic
        -- function `review` then queues the checks a batch at a time.
        check_wanted = a.check_wanted OR p.imported AND (p.new_ids OR p.new_identity),
        override_until = CASE WHEN p.gets_override THEN now() + p.override_for ELSE a.override_until END,
        override_note = CASE WHEN p.gets_override THEN 'import' ELSE a.override_note END,
        override_entitlements = CASE WHEN p.gets_override THEN p.entitlements::jsonb ELSE a.override_entitlements END,
        override_until_valid = p.gets_override OR a.override_until_valid
    FROM updated p WHERE a.license = p.id
    RETURNING p.id, p.store, CASE WHEN p.gets_override THEN a.override_until END AS override_until, concat_ws(', ',
        CASE WHEN p.new_identity THEN 'new identity wanted' END,
        CASE WHEN p.new_ids THEN 'new store ids' END,
        CASE WHEN p.account IS DISTINCT FROM p.old_account THEN
            format('account %s to %s', coalesce(p.old_account, 'none'), p.account)
        END
    ) AS detail
), asked_again AS (
    -- Handle the licenses that the registration leaves unchanged. The request may still ask for an activation. And if a
    -- customer has pasted the key of a license that is not valid, setting `pasted_at` schedules further checks.
    UPDATE entitled.access a
    SET pasted_at = CASE WHEN p.awaits_access THEN now() ELSE a.pasted_at END,
        activation_wanted_at = CASE WHEN p.wants_activation THEN now() ELSE a.activation_wanted_at END
    FROM accepted p
    WHERE a.license = p.id AND NOT p.is_changed AND (p.wants_activation OR p.awaits_access)
      AND (SELECT count FROM locked) > 0
),

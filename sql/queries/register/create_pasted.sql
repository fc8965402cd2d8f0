-- Gives a license that a customer has pasted its row in `access`.
created_access AS (
    INSERT INTO entitled.access (license, store, key_state, pasted_at, activation_wanted_at)
    SELECT id, store, 'pasted', now(), CASE WHEN $activate THEN now() END FROM created
    RETURNING license AS id, store, override_until, true AS is_audited
),

-- Inserts the row of `access` for a new license whose key a customer has pasted.
created_access AS (
    INSERT INTO entitled.access (license, store, key_state, pasted_at, activation_wanted_at)
    SELECT id, store, 'pasted', now(), CASE WHEN $activate THEN now() END FROM created
    RETURNING license AS id, store, override_until, true AS is_audited
),

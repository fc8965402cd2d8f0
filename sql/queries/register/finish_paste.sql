-- This is the last part of the statement that registers a pasted key. It stores the activation token, if the request
-- has one, and queues a check. No check is queued if the license is already valid, its identity and ids are unchanged,
-- no `new_key` is waiting, and the request neither asks for an activation nor waits for the store's answer.
, registered AS MATERIALIZED (
    SELECT id, true AS needs_check FROM created
    UNION ALL
    SELECT id, $will_wait OR wants_activation OR new_identity OR new_ids OR new_key IS NOT NULL OR valid IS NOT TRUE
    FROM accepted WHERE id IS NOT NULL
), token_kept AS (
    INSERT INTO entitled.activations (license, token)
    SELECT id, $activation_token FROM registered
    WHERE $activation_token IS NOT NULL AND (SELECT count FROM locked) IS NOT NULL
    ON CONFLICT (license) DO UPDATE SET token = excluded.token
)
SELECT coalesce(created_id, summary.id) AS id, total, not_registered, activations,
    conflicts, conflict_lines, conflict_kinds, written.*, (
        SELECT min(created_at) FROM entitled.enqueue(
            ARRAY(SELECT id FROM registered WHERE needs_check),
            CASE WHEN $replace_key THEN 'replacement' ELSE 'registration' END, in_background => false
        )
    ) AS check_requested_at
FROM written, summary

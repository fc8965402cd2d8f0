-- sql/README.md explains the planner hints in this file.

-- Leases a store's inbox rows that are ready to run, in order of deadline, and returns them.
--
-- `rooms` holds the largest number of rows to claim. `low_waters` holds the deadline at which to start the index scan,
-- so that the scan skips dead index entries that vacuum cannot yet remove. Both arrays have two elements: the first for
-- urgent rows, and the second for background rows.
--
-- Rows whose target is listed in `busy_kinds` and `busy_ids` are left for later. While calls to the store are stopped
-- (`holds_calls`), only rows with `forced` set are claimed. While the store is paused, no rows are claimed.
CREATE OR REPLACE FUNCTION entitled.claim_rows(
    of_store text, rooms bigint[], low_waters timestamptz[], busy_kinds text[], busy_ids bigint[],
    new_token uuid, lease interval
) RETURNS TABLE (
    event bigint, token uuid, attempts integer, background boolean, source text, forced boolean, revoked boolean,
    created_at timestamptz, next_attempt_at timestamptz, licenses bigint[], reaches_confirmed_id boolean,
    target_kind text, target_id bigint, renewed_subscription text
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    -- `due` is materialized, because Postgres may run a LIMIT subquery in an UPDATE more than once, and would then
    -- claim too many rows.
    WITH due AS MATERIALIZED (
        SELECT picked.id
        FROM entitled.stores s,
            unnest('{false, true}'::boolean[], rooms, low_waters) AS class (background, room, low_water),
            LATERAL (
                SELECT id FROM entitled.webhook_inbox i
                WHERE status = 'pending' AND trusted_store_id = of_store AND i.background = class.background
                  AND deadline BETWEEN class.low_water
                      AND CASE WHEN entitled.holds_calls(s) THEN 'epoch' ELSE 'infinity'::timestamptz END
                  AND next_attempt_at <= statement_timestamp()
                  AND (target_id = ANY (busy_ids)
                       AND (target_kind, target_id) IN (SELECT * FROM unnest(busy_kinds, busy_ids))) IS NOT TRUE
                ORDER BY deadline, next_attempt_at LIMIT class.room FOR UPDATE SKIP LOCKED
            ) picked
        WHERE s.store = of_store AND s.paused_at IS NULL
    ), claimed AS (
        UPDATE entitled.webhook_inbox
        SET status = 'processing', lease_token = new_token, lease_expires_at = clock_timestamp() + lease
        WHERE id = ANY (ARRAY(SELECT id FROM due))
        RETURNING *
    )
    SELECT id, lease_token, attempts, background, source, forced, event_type = 'license.revoked',
        created_at, next_attempt_at,
        CASE target_kind WHEN 'own' THEN ARRAY[target_id] ELSE coalesce(named.licenses, '{}') END,
        named.confirmed IS TRUE, target_kind COLLATE "default", target_id,
        CASE WHEN event_type = 'license.renewed' THEN payload #>> '{data,subscription_id}' END
    FROM claimed, LATERAL (
        SELECT array_agg(l.id) AS licenses, bool_or(license_id_confirmed) AS confirmed FROM entitled.licenses l
        WHERE target_kind = 'license' AND license_id = target_id AND store = of_store
    ) named
    ORDER BY deadline, next_attempt_at, id;
END
$$;

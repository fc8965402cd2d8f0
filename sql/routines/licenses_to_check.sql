-- sql/README.md explains the planner hints in this file.

-- Shows what a check needs to know about each license.
CREATE OR REPLACE VIEW entitled.licenses_to_check AS
SELECT l.id, l.store, l.license_key, l.client_domain, l.installation_id,
    l.license_id, l.license_id_confirmed, l.subscription_id, l.subscription_id_confirmed,
    a.generation, a.valid, a.verified_at, a.first_denied_at, a.last_error, a.retry_at, a.key_state,
    a.activation_wanted_at IS NOT NULL AS is_owed_activation,
    greatest(a.webhook_at, a.pasted_at, a.unmapped_at, a.activation_wanted_at, a.activation_ended_at)
        AS change_reported_at,
    a.valid IS TRUE OR a.last_valid_entitlements IS NOT NULL AS was_ever_valid,
    a.client_domain AS working_domain, a.installation_id AS working_installation_id,
    CASE WHEN l.new_key_at > statement_timestamp() - interval '7 days' THEN l.new_key END AS new_key
FROM entitled.licenses l
JOIN entitled.access a ON a.license = l.id;

-- Returns the rows of `licenses_to_check` for the given ids. The query is wrapped in a function because Postgres caches
-- a function's plan, even behind a pooler that allows no prepared statements. `states_of` does the same.
CREATE OR REPLACE FUNCTION entitled.read_to_check(ids bigint[]) RETURNS SETOF entitled.licenses_to_check
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM entitled.licenses_to_check WHERE id = ANY (ids);
END
$$;

-- A line for each license in the next turn of each of these rows, or one line without a license. A turn
-- passes over at most a page of licenses that need neither a check nor a settle.
CREATE OR REPLACE FUNCTION entitled.turns_of(
    claimed entitled.webhook_inbox[], licenses_a_turn bigint, settle interval
) RETURNS TABLE (
    inbox_id bigint, lane text, attempts integer, source text, target_kind text, created_at timestamptz,
    claimed_at timestamptz, expected boolean, whole_subscription boolean, renewed_subscription text,
    fan_out_after bigint, fan_out_fault text, calls bigint, page_end bigint, mapped boolean,
    id bigint, license_key text, client_domain text, installation_id text, license_id bigint, subscription_id bigint,
    generation integer, ids_version integer, valid boolean, expires_at timestamptz, doubtful_since timestamptz,
    first_denied_at timestamptz, webhook_at timestamptz, verified_at timestamptz, failing boolean, new_key text
)
LANGUAGE plpgsql STRICT SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    page CONSTANT bigint := 1000;
BEGIN
    RETURN QUERY
    SELECT c.id, c.lane COLLATE "default", c.attempts, c.source, c.target_kind COLLATE "default", c.created_at, clock_timestamp(),
        -- A settle, or a sweep that took over from a failed row, stands for the row that prompted it.
        c.forced OR 'license.revoked' IN (c.event_type, prompt.event_type) IS TRUE,
        'subscription' IN (c.target_kind, prompt.target_kind) IS TRUE,
        CASE WHEN c.event_type = 'license.renewed' THEN c.payload #>> '{data,subscription_id}' END,
        c.fan_out_after, c.fan_out_fault, c.calls, fan_out.page_end,
        l.id IS NOT NULL OR c.fan_out_after > 0 OR fan_out.licenses > 0,
        l.id, l.license_key, l.client_domain, l.installation_id, l.license_id, l.subscription_id,
        l.generation, l.ids_version, l.valid, l.expires_at, l.doubtful_since,
        l.first_denied_at, l.webhook_at, l.verified_at, l.failing, l.new_key
    FROM unnest(claimed) c
    LEFT JOIN entitled.webhook_inbox prompt ON prompt.id = c.prompted_by
    CROSS JOIN LATERAL (
        SELECT count(*) AS licenses, CASE WHEN count(*) = page THEN abs(max(place)) END AS page_end
        FROM entitled.targets(c.trusted_store_id, c.target_kind, c.target_id, c.fan_out_after, page)
        WHERE c.target_kind NOT IN ('own', 'license')
    ) fan_out
    LEFT JOIN LATERAL (
        SELECT l.*, t.place
        FROM (SELECT * FROM entitled.targets(c.trusted_store_id, c.target_kind, c.target_id, c.fan_out_after, page)
              ORDER BY place OFFSET 0) t,
            LATERAL (SELECT * FROM entitled.licenses_to_check WHERE id = t.license OFFSET 0) l
        WHERE c.target_kind IN ('own', 'license')
           OR NOT entitled.satisfies(l.verified_at, c.created_at)
           OR c.source = 'webhook' AND NOT entitled.satisfies(l.verified_at, c.created_at + settle)
              AND (l.webhook_at >= c.created_at) IS NOT TRUE
        ORDER BY t.place LIMIT licenses_a_turn
    ) l ON true
    ORDER BY c.bulk, c.lane <> 'valid', c.next_attempt_at, c.id, l.place;
END
$$;

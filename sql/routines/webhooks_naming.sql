-- The webhooks whose payload has this id at this path. Only finished ones have an index for that, which spares every
-- delivery and claim from writing it. `OFFSET 0` keeps the others from being looked for in all of history.
CREATE OR REPLACE FUNCTION entitled.webhooks_naming(path text[], named bigint) RETURNS SETOF entitled.webhook_inbox
LANGUAGE sql STABLE AS $$
    SELECT * FROM entitled.webhook_inbox
    WHERE status = 'done' AND payload #>> path IS NOT NULL AND left(payload #>> path, 20) COLLATE "C" = named::text
    UNION ALL
    SELECT * FROM (SELECT * FROM entitled.webhook_inbox WHERE processed_at IS NULL OFFSET 0) unfinished
    WHERE payload #>> path = named::text
$$;

-- All that concern one license, but for its finished checks in the background, which are kept only for an hour.
CREATE OR REPLACE FUNCTION entitled.events_of(own bigint) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE AS $$
    SELECT id FROM entitled.webhook_inbox WHERE status = 'done' AND target_kind = 'own' AND NOT background AND target_id = own
    UNION ALL
    SELECT id FROM entitled.webhook_inbox WHERE outcome IS NULL AND target_kind = 'own' AND target_id = own
    UNION ALL
    SELECT w.id FROM entitled.licenses l, entitled.webhooks_naming('{data,license_id}', l.license_id) w
    WHERE l.id = own AND w.trusted_store_id = l.store
    UNION ALL
    SELECT w.id FROM entitled.subscriptions s, entitled.webhooks_naming('{data,subscription_id}', s.subscription_id) w
    WHERE s.license = own AND w.trusted_store_id = s.store AND w.target_kind = 'subscription'
$$;

-- sql/README.md explains the planner hints in this file.

-- Returns the webhooks whose payload has the id `named` at `path`. The indexes on the payload cover only finished rows,
-- so that storing or claiming a row need not update them. Unfinished rows are therefore searched separately, in the
-- second SELECT. There, `OFFSET 0` makes Postgres pick out the few unfinished rows first, instead of testing the
-- payload of every row in the inbox.
CREATE OR REPLACE FUNCTION entitled.webhooks_naming(path text[], named bigint) RETURNS SETOF entitled.webhook_inbox
LANGUAGE sql STABLE AS $$
    SELECT * FROM entitled.webhook_inbox
    WHERE status = 'done' AND payload #>> path IS NOT NULL AND left(payload #>> path, 20) COLLATE "C" = named::text
    UNION ALL
    SELECT * FROM (SELECT * FROM entitled.webhook_inbox WHERE processed_at IS NULL OFFSET 0) unfinished
    WHERE payload #>> path = named::text
$$;

-- Returns the ids of the inbox rows that concern one license. Finished background checks are left out, because they are
-- kept for only an hour.
CREATE OR REPLACE FUNCTION entitled.events_of(own bigint) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE AS $$
    SELECT id FROM entitled.webhook_inbox
    WHERE status = 'done' AND target_kind = 'own' AND NOT background AND target_id = own
    UNION ALL
    SELECT id FROM entitled.webhook_inbox WHERE outcome IS NULL AND target_kind = 'own' AND target_id = own
    UNION ALL
    SELECT w.id FROM entitled.licenses l, entitled.webhooks_naming('{data,license_id}', l.license_id) w
    WHERE l.id = own AND w.trusted_store_id = l.store
    UNION ALL
    SELECT w.id FROM entitled.subscriptions s, entitled.webhooks_naming('{data,subscription_id}', s.subscription_id) w
    WHERE s.license = own AND w.trusted_store_id = s.store AND w.target_kind = 'subscription'
$$;

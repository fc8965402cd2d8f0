-- sql/README.md explains the planner hints in this file.

-- Links each subscription in `subscription_ids` to the license at the same position in `licenses`, so that a webhook
-- about the subscription causes a check of that license. A license keeps the link for its current `subscription_id` and
-- its seven latest other links. Older links are deleted.
CREATE OR REPLACE FUNCTION entitled.link_subscriptions(licenses bigint[], subscription_ids bigint[]) RETURNS void
LANGUAGE plpgsql STRICT SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    INSERT INTO entitled.subscriptions (license, subscription_id, store)
    SELECT l.id, named.id, l.store
    FROM unnest(licenses, subscription_ids) AS named (license, id) JOIN entitled.licenses l ON l.id = named.license
    ON CONFLICT (license, subscription_id) DO UPDATE SET named_at = excluded.named_at;

    DELETE FROM entitled.subscriptions s
    USING entitled.licenses l, LATERAL (
        SELECT subscription_id FROM entitled.subscriptions
        WHERE license = l.id AND subscription_id <> l.subscription_id ORDER BY named_at DESC OFFSET 7
    ) old
    WHERE l.id = ANY (licenses) AND (s.license, s.subscription_id) = (l.id, old.subscription_id);
END
$$;

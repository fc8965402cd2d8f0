-- sql/README.md explains the planner hints in this file.

-- Returns the licenses that an inbox row refers to. `kind` says what the id `target` is: our own id of a license
-- ('own'), the store's id of a license ('license'), or the store's id of a subscription ('subscription').
CREATE OR REPLACE FUNCTION entitled.named_licenses(of_store text, kind text, target bigint)
RETURNS TABLE (license bigint)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT target WHERE kind = 'own'
    UNION ALL
    SELECT id FROM entitled.licenses WHERE kind = 'license' AND license_id = target AND store = of_store
    UNION ALL
    SELECT s.license FROM entitled.subscriptions s
    WHERE kind = 'subscription' AND subscription_id = target AND store = of_store
$$;

-- Returns whether every license that the target names has had a verdict after `since`. A pasted key that the store has
-- never found is ignored, because its license may never get a verdict.
CREATE OR REPLACE FUNCTION entitled.is_answered(of_store text, kind text, target bigint, since timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM entitled.named_licenses(of_store, kind, target) n
        WHERE (SELECT (verified_at > since) IS NOT TRUE AND key_state = 'known'
               FROM entitled.access WHERE license = n.license)
    );
END
$$;

-- Everyone may call these functions, because `entitled status` uses them and must work for a read-only database role.
GRANT EXECUTE ON FUNCTION entitled.is_answered, entitled.named_licenses TO PUBLIC;

-- Returns one page of the licenses to check for an inbox row. These are the licenses that the row names. If the row
-- names a subscription, the result also has other licenses that may belong to that subscription. Those are at the same
-- store, and in the accounts that hold the subscription.
CREATE OR REPLACE FUNCTION entitled.targets(of_store text, kind text, target bigint, after bigint, page bigint)
RETURNS TABLE (license bigint)
LANGUAGE sql STABLE AS $$
    SELECT license FROM entitled.named_licenses(of_store, kind, target) WHERE kind <> 'subscription' AND license > after
    UNION ALL
    (SELECT license FROM entitled.subscriptions
     -- This condition means `subscription_id = target AND license > after`. Written that way, it would let Postgres
     -- walk the whole table in order of `license`, instead of using the index on `subscription_id`.
     WHERE kind = 'subscription' AND (subscription_id, store, license) > (target, of_store, after)
       AND subscription_id <= target AND store = of_store
     ORDER BY subscription_id, store, license LIMIT page)
    UNION ALL
    -- Add up to 100 other licenses at the same store, from the accounts that hold this subscription, if those licenses
    -- may belong to the subscription too. A license may belong to it if the license has no subscription id, or only an
    -- uncertain id that came from a renewal webhook.
    SELECT id FROM (
        SELECT other.id
        FROM (
            SELECT DISTINCT (SELECT account FROM entitled.licenses WHERE id = seat.license) AS account
            FROM (SELECT license FROM entitled.subscriptions
                  WHERE kind = 'subscription' AND subscription_id BETWEEN target AND target AND store = of_store
                  ORDER BY subscription_id, store, license LIMIT 100) seat
        ) holder, LATERAL (
            SELECT id FROM entitled.licenses
            WHERE account BETWEEN holder.account AND holder.account AND store = of_store
              AND (subscription_id IS NULL OR subscription_from_renewal)
              AND NOT EXISTS (SELECT FROM entitled.subscriptions s WHERE s.license = id AND s.subscription_id = target)
            ORDER BY account, store, id LIMIT 100
        ) other
        ORDER BY other.id LIMIT 100
    ) others
    WHERE kind = 'subscription' AND id > after
    ORDER BY 1 LIMIT page
$$;

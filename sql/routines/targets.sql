-- The licenses that an inbox row names.
CREATE OR REPLACE FUNCTION entitled.named_licenses(of_store text, kind text, target bigint) RETURNS TABLE (license bigint)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT target WHERE kind = 'own'
    UNION ALL
    SELECT id FROM entitled.licenses WHERE kind = 'license' AND license_id = target AND store = of_store
    UNION ALL
    SELECT s.license FROM entitled.subscriptions s WHERE kind = 'subscription' AND subscription_id = target AND store = of_store
$$;

-- Whether each of them has had a verdict since then. A key that the store has never found may never get one.
CREATE OR REPLACE FUNCTION entitled.is_answered(of_store text, kind text, target bigint, since timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM entitled.named_licenses(of_store, kind, target) n
        WHERE (SELECT (verified_at > since) IS NOT TRUE AND key_state = 'known' FROM entitled.access WHERE license = n.license)
    );
END
$$;

-- Any role that may read the tables can run `status`.
GRANT EXECUTE ON FUNCTION entitled.is_answered, entitled.named_licenses TO PUBLIC;

-- One page of the licenses that an inbox row has checked: those that it names, and for a subscription its likely seats.
CREATE OR REPLACE FUNCTION entitled.targets(of_store text, kind text, target bigint, after bigint, page bigint)
RETURNS TABLE (license bigint)
LANGUAGE sql STABLE AS $$
    SELECT license FROM entitled.named_licenses(of_store, kind, target) WHERE kind <> 'subscription' AND license > after
    UNION ALL
    (SELECT license FROM entitled.subscriptions
     -- A range, not an equality, so that only the subscription's index can give this order.
     WHERE kind = 'subscription' AND (subscription_id, store, license) > (target, of_store, after)
       AND subscription_id <= target AND store = of_store
     ORDER BY subscription_id, store, license LIMIT page)
    UNION ALL
    -- Its accounts' licenses that have no subscription, or only a renewal's word for one, may well be seats of this one.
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

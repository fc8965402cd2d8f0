-- One page of the licenses that an inbox row is about, by `place`, from after the license `after`, or 0.
CREATE OR REPLACE FUNCTION entitled.targets(of_store text, kind text, target bigint, after bigint, page bigint)
RETURNS TABLE (license bigint, place bigint)
LANGUAGE sql STABLE AS $$
    SELECT target, target WHERE kind = 'own'
    UNION ALL
    SELECT id, id FROM entitled.licenses WHERE kind = 'license' AND license_id = target AND store = of_store
    UNION ALL (
        (SELECT license, license FROM entitled.subscriptions
         -- A range, not an equality, so that only the subscription's index can give this order.
         WHERE kind = 'subscription' AND (subscription_id, store, license) > (target, of_store, after)
           AND subscription_id <= target AND store = of_store
         ORDER BY subscription_id, store, license LIMIT page)
        UNION ALL
        -- Its accounts' licenses that have no subscription, or only a renewal's word for one, may well be seats of this one.
        SELECT id, id FROM (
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
        ORDER BY 2 LIMIT page
    )
    UNION ALL
    (SELECT id, -id FROM entitled.licenses
     WHERE kind = 'no_license_id' AND store = of_store AND license_id IS NULL AND id < coalesce(nullif(after, 0), 9e18::bigint)
     ORDER BY id DESC LIMIT page)
    UNION ALL
    (SELECT id, -id FROM entitled.licenses
     WHERE kind = 'no_subscription_id' AND store = of_store AND (subscription_id IS NULL OR subscription_from_renewal)
       AND has_subscription IS NOT FALSE AND id < coalesce(nullif(after, 0), 9e18::bigint)
     ORDER BY id DESC LIMIT page)
$$;

-- sql/README.md explains the planner hints in this file.

-- Moves the ended periods of `from_customer` to `into_customer`. A customer's periods must not overlap. So the periods
-- of both customers are cut wherever any of them starts or ends, and pieces that cover the same time are combined into
-- one period. The caller must hold the lock on `change_feed`.
CREATE OR REPLACE FUNCTION entitled.merge_history(from_customer text, into_customer text) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
AS $$
DECLARE
    taken entitled.periods[];
BEGIN
    WITH deleted AS (
        DELETE FROM entitled.periods p
        WHERE customer IN (from_customer, into_customer) AND (customer = into_customer OR ended_at IS NOT NULL)
        RETURNING p
    )
    SELECT array_agg(p) INTO taken FROM deleted;

    INSERT INTO entitled.periods (
        customer, began_at, ended_at, licenses, entitlements, products, products_unknown, cause, lost_at, lost_in_store
    )
    SELECT into_customer, piece.began_at, piece.ended_at,
        array_agg(gift.license ORDER BY gift.license), jsonb_agg(gift.entitlements ORDER BY gift.license),
        array_agg(gift.product ORDER BY gift.license), bool_or(p.products_unknown),
        CASE WHEN piece.ended_at IS NOT NULL THEN
            coalesce(min(p.cause) FILTER (WHERE p.ended_at = piece.ended_at), 'account_changed')
        END,
        min(p.lost_at) FILTER (WHERE p.ended_at = piece.ended_at),
        min(p.lost_in_store) FILTER (WHERE p.ended_at = piece.ended_at)
    FROM (
        SELECT at, lead(at) OVER (ORDER BY at)
        FROM (SELECT began_at FROM unnest(taken) UNION SELECT ended_at FROM unnest(taken)) bounds (at)
    ) piece (began_at, ended_at)
    JOIN unnest(taken) p ON p.began_at <= piece.began_at AND (p.ended_at IS NULL OR p.ended_at > piece.began_at),
        ROWS FROM (unnest(p.licenses), jsonb_array_elements(p.entitlements), unnest(p.products))
            gift (license, entitlements, product)
    GROUP BY piece.began_at, piece.ended_at;
END
$$;

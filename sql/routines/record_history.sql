-- sql/README.md explains the planner hints in this file.

-- Applies the given changes to their customers' history, opening and closing periods as needed. Returns the
-- `account_entitled` and `account_event` of each change that has an account.
--
-- All changes of one customer are applied together, as one "step". A step has at most one `account_event`, such as
-- `gained` or `lost`. That event is returned for the change that `history_steps` picks as `event_carrier`.
--
-- The history is derived from the feed alone, so history and feed cannot disagree. The caller must hold the lock on
-- `change_feed`.
CREATE OR REPLACE FUNCTION entitled.record_history(serials bigint[])
RETURNS TABLE (serial bigint, account_entitled boolean, account_event text)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
-- The FULL JOIN in `history_steps` needs hash joins, even if the caller has turned them off.
SET enable_hashjoin = on
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH judged AS MATERIALIZED (
        SELECT s.customer, s.event_carrier, s.changes, s.store, s.cause, s.matters, s.had_access, s.began_at,
            s.new_licenses AS licenses, s.new_entitlements AS entitlements, s.new_products AS products,
            -- Give the step (this customer's changes, taken together) a time that is later than both the start and the
            -- end of the customer's latest period. A change with an earlier time can commit after a change with a later
            -- time, and using that earlier time would make periods overlap.
            greatest(s.at, coalesce(s.ended_at, s.began_at) + interval '1 microsecond') AS at,
            CASE
                WHEN NOT s.matters THEN NULL
                WHEN s.new_licenses IS NULL THEN
                    CASE WHEN NOT s.had_access THEN NULL WHEN s.is_merge THEN 'merged' ELSE 'lost' END
                WHEN NOT s.had_access THEN 'gained'
                WHEN s.too_large OR s.new_entitlements <> s.entitlements THEN 'changed'
                WHEN s.new_products <> s.products AND NOT s.products_unknown THEN 'changed'
            END AS event,
            -- `is_loss` decides whether the loss alarm, which warns when many customers lose access, counts this
            -- customer. The customer is not counted if a person ended the access on purpose. A customer who loses all
            -- entitlements is counted, even if the license stays valid.
            s.cause NOT IN ('override', 'override_cleared', 'removed', 'account_changed') AND (
                s.new_licenses IS NULL
                OR s.is_empty AND EXISTS (SELECT FROM jsonb_array_elements(s.entitlements) old WHERE old <> '{}')
            ) AS is_loss
        FROM entitled.history_steps(serials) s
    ), closed AS (
        UPDATE entitled.periods p
        SET ended_at = j.at, cause = j.cause,
            lost_at = CASE WHEN j.is_loss THEN j.at END, lost_in_store = CASE WHEN j.is_loss THEN j.store END
        FROM judged j WHERE (p.customer, p.began_at) = (j.customer, j.began_at) AND j.event <> 'gained'
    ), continued AS (
        -- Update the open period in place, with no `account_event`, in two cases. Either a different license now gives
        -- the same access, or the period's products were unknown (`products_unknown`) and have now been learned.
        UPDATE entitled.periods p
        SET licenses = j.licenses, products = j.products,
            products_unknown = p.products_unknown AND array_position(j.products, NULL) IS NOT NULL
        FROM judged j
        WHERE (p.customer, p.began_at) = (j.customer, j.began_at) AND j.matters AND j.had_access AND j.event IS NULL
    ), opened AS (
        INSERT INTO entitled.periods (customer, began_at, licenses, entitlements, products)
        SELECT customer, at, licenses, entitlements, products FROM judged WHERE event IN ('gained', 'changed')
    )
    SELECT change, CASE WHEN matters THEN licenses IS NOT NULL ELSE had_access END,
        CASE WHEN change = event_carrier THEN event END
    FROM judged, unnest(changes) change WHERE customer NOT LIKE ' %';
END
$$;

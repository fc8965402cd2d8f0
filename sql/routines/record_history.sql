-- sql/README.md explains the planner hints in this file.

-- Returns the effect of each given change on its customer. `entitlements` and `product` are what the license gives
-- after the change, and are NULL if the license gives no access. `matters` is true if the license gave the same
-- customer something different before.
CREATE OR REPLACE FUNCTION entitled.effects_of(serials bigint[])
RETURNS TABLE (
    customer text, serial bigint, at timestamptz, license bigint, store text, cause text, is_merge boolean,
    entitlements jsonb, product text, matters boolean
)
LANGUAGE sql STABLE AS $$
    SELECT e.customer, c.serial, c.at, c.id, c.store, c.cause, (c.account_event = 'merged') IS TRUE,
        CASE WHEN e.gives THEN c.after -> 'entitlements' END, CASE WHEN e.gives THEN c.after ->> 'product' END,
        e.gave <> e.gives OR e.gives AND (c.before -> 'entitlements', c.before ->> 'product')
            IS DISTINCT FROM (c.after -> 'entitlements', c.after ->> 'product')
    FROM entitled.change_log c,
        LATERAL (SELECT c.before -> 'entitled' = 'true', c.before ->> 'account') before (entitled, account),
        LATERAL (VALUES
            -- A change whose `before` equals its `after` tells the old account that the license is leaving, so the
            -- license no longer gives that account anything.
            (
                entitled.customer(c.account, c.id),
                before.entitled AND before.account IS NOT DISTINCT FROM c.account,
                (c.after -> 'entitled' = 'true' AND c.before <> c.after) IS TRUE
            ),
            -- A license that gets its first account ceases to be a customer of its own.
            (
                CASE WHEN before.account IS NULL AND c.account IS NOT NULL THEN entitled.customer(NULL, c.id) END,
                before.entitled, false
            )
        ) e (customer, gave, gives)
    WHERE c.serial = ANY (serials) AND e.customer IS NOT NULL
$$;

-- Applies the given changes to their customers' latest periods, opening and closing periods as needed. Returns the
-- `account_entitled` and `account_event` of each change. A customer's changes count together as one step, and the
-- step's last change that matters carries the event. The history is derived from the feed alone, so history and feed
-- cannot disagree. The caller must hold the lock on `change_feed`.
CREATE OR REPLACE FUNCTION entitled.record_history(serials bigint[])
RETURNS TABLE (serial bigint, account_entitled boolean, account_event text)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
-- The join in `judged` is a FULL JOIN because Postgres cannot run a FULL JOIN as a nested loop, whose time would grow
-- with the square of the batch. That join needs hash joins, even if the caller has turned them off.
SET enable_hashjoin = on
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH effects AS MATERIALIZED (
        SELECT * FROM entitled.effects_of(serials)
    ), steps AS MATERIALIZED (
        SELECT step.*, p.began_at, p.ended_at, p.licenses, p.entitlements, p.products, p.products_unknown,
            p.began_at IS NOT NULL AND p.ended_at IS NULL AS had_access
        FROM (
            SELECT DISTINCT ON (customer) customer, serial AS carrier, at, store, cause, is_merge, matters,
                array_agg(serial) OVER (PARTITION BY customer) AS changes
            FROM effects ORDER BY customer, matters DESC, serial DESC
        ) step
        LEFT JOIN LATERAL (
            SELECT * FROM entitled.periods WHERE customer = step.customer ORDER BY began_at DESC LIMIT 1
        ) p ON true
    ), gifts AS (
        -- `gifts` holds what each license gives now. That comes from the license's last change that matters, or from
        -- the open period if the license has no such change.
        SELECT DISTINCT ON (customer, license) * FROM (
            SELECT customer, license, entitlements, product, serial FROM effects WHERE matters
            UNION ALL
            SELECT s.customer, old.*, NULL FROM steps s,
                ROWS FROM (unnest(s.licenses), jsonb_array_elements(s.entitlements), unnest(s.products)) old
            WHERE s.matters AND s.had_access
        ) old_and_new
        ORDER BY customer, license, serial DESC NULLS LAST
    ), access_now AS (
        SELECT customer, array_agg(license ORDER BY license) AS licenses, bool_or(too_large) AS too_large,
            jsonb_agg(CASE WHEN NOT too_large THEN entitlements END ORDER BY license) AS entitlements,
            array_agg(product ORDER BY license) AS products, bool_and(entitlements = '{}') AS is_empty
        FROM (
            SELECT *, sum(pg_column_size(entitlements)) OVER (PARTITION BY customer) > 8 * 1024 * 1024 AS too_large
            FROM gifts WHERE entitlements IS NOT NULL
        ) sized
        GROUP BY customer
    ), judged AS MATERIALIZED (
        SELECT s.customer, s.carrier, s.changes, s.store, s.cause, s.matters, s.had_access, s.began_at,
            n.licenses, n.entitlements, n.products,
            -- Changes can commit out of the order of their times, and periods must follow each other all the same.
            greatest(s.at, coalesce(s.ended_at, s.began_at) + interval '1 microsecond') AS at,
            CASE
                WHEN NOT s.matters THEN NULL
                WHEN n.customer IS NULL THEN
                    CASE WHEN NOT s.had_access THEN NULL WHEN s.is_merge THEN 'merged' ELSE 'lost' END
                WHEN NOT s.had_access THEN 'gained'
                WHEN n.too_large OR n.entitlements <> s.entitlements THEN 'changed'
                WHEN n.products <> s.products AND NOT s.products_unknown THEN 'changed'
            END AS event,
            -- Access that a person ends on purpose does not count as a loss. Losing all entitlements does count, even
            -- if the license stays valid.
            s.cause NOT IN ('override', 'override_cleared', 'removed', 'account_changed') AND (
                n.customer IS NULL
                OR n.is_empty AND EXISTS (SELECT FROM jsonb_array_elements(s.entitlements) old WHERE old <> '{}')
            ) AS is_loss
        FROM steps s FULL JOIN access_now n ON n.customer = s.customer
    ), closed AS (
        UPDATE entitled.periods p
        SET ended_at = j.at, cause = j.cause,
            lost_at = CASE WHEN j.is_loss THEN j.at END, lost_in_store = CASE WHEN j.is_loss THEN j.store END
        FROM judged j WHERE (p.customer, p.began_at) = (j.customer, j.began_at) AND j.event <> 'gained'
    ), continued AS (
        -- The open period continues without an event in two cases: another license now gives the same access, or the
        -- products have become known for a period that began before the history was kept.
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
        CASE WHEN change = carrier THEN event END
    FROM judged, unnest(changes) change WHERE customer NOT LIKE ' %';
END
$$;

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

-- Returns one step for each customer whom the given changes concern: the customer's latest period, and the access that
-- the customer has after all of these changes. `new_licenses` is NULL for a customer who has no access then.
-- `event_carrier` is the step's last change for which `matters` is true, or else its last change. The columns `at`,
-- `store`, `cause` and `is_merge` come from that change.
CREATE OR REPLACE FUNCTION entitled.history_steps(serials bigint[])
RETURNS TABLE (
    customer text, event_carrier bigint, at timestamptz, store text, cause text, is_merge boolean, matters boolean,
    changes bigint[], began_at timestamptz, ended_at timestamptz, licenses bigint[], entitlements jsonb,
    products text[], products_unknown boolean, had_access boolean,
    new_licenses bigint[], new_entitlements jsonb, new_products text[], too_large boolean, is_empty boolean
)
LANGUAGE sql STABLE AS $$
    WITH effects AS MATERIALIZED (
        SELECT * FROM entitled.effects_of(serials)
    ), steps AS MATERIALIZED (
        SELECT step.*, p.began_at, p.ended_at, p.licenses, p.entitlements, p.products, p.products_unknown,
            p.began_at IS NOT NULL AND p.ended_at IS NULL AS had_access
        FROM (
            SELECT DISTINCT ON (customer) customer, serial AS event_carrier, at, store, cause, is_merge, matters,
                array_agg(serial) OVER (PARTITION BY customer) AS changes
            FROM effects ORDER BY customer, matters DESC, serial DESC
        ) step
        LEFT JOIN LATERAL (
            SELECT * FROM entitled.periods WHERE customer = step.customer ORDER BY began_at DESC LIMIT 1
        ) p ON true
    ), given AS (
        -- `given` holds what each license gives now. The values come from the license's last change for which `matters`
        -- is true, or from the open period if the license has no such change.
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
            FROM given WHERE entitlements IS NOT NULL
        ) sized
        GROUP BY customer
    )
    -- This is a FULL JOIN because Postgres cannot run a FULL JOIN as a nested loop, whose time would grow with the
    -- square of the batch.
    SELECT s.*, n.licenses, n.entitlements, n.products, n.too_large, n.is_empty
    FROM steps s FULL JOIN access_now n ON n.customer = s.customer
$$;

-- sql/README.md explains the planner hints in this file.

-- Returns the effect of each given change of the feed on its customer. `entitlements` and `product` are what the
-- license gives the customer after the change, and are NULL if the license gives no access. `matters` is true if the
-- change alters the access, entitlements or product that this license gives this customer.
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
            -- The history treats a license without an account as a customer of its own. When such a license gets an
            -- account, this second row ends the access of that stand-in customer.
            (
                CASE WHEN before.account IS NULL AND c.account IS NOT NULL THEN entitled.customer(NULL, c.id) END,
                before.entitled, false
            )
        ) e (customer, gave, gives)
    WHERE c.serial = ANY (serials) AND e.customer IS NOT NULL
$$;

-- Returns one row for each customer whom the given changes concern. The row has the customer's latest period, and in
-- the `new_` columns the access that the customer has after all these changes. `new_licenses` is NULL if the customer
-- then has no access, or if none of the changes `matters` (see `effects_of`).
--
-- `event_carrier` is the serial of the customer's last change that `matters`, or of their last change if none does. The
-- columns `at`, `store`, `cause` and `is_merge` come from that change.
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
        -- `given` holds the entitlements and product that each license now gives its customer. The values come from the
        -- license's last change for which `matters` is true. If the license has no such change, they come from the
        -- customer's current period.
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
    -- A LEFT JOIN would give the same rows, but Postgres might run it as a nested loop, whose time grows with the
    -- square of the number of customers. Postgres never runs a FULL JOIN as a nested loop.
    SELECT s.*, n.licenses, n.entitlements, n.products, n.too_large, n.is_empty
    FROM steps s FULL JOIN access_now n ON n.customer = s.customer
$$;

-- sql/README.md explains the planner hints in this file.

-- Returns whether a customer is "honoured", which means that at least one of the customer's licenses is valid and has
-- not lost all its entitlements. Overrides do not count. The customer's licenses are those of the account `name`, plus
-- the ids in `licenses`. A customer without an account can be identified only through `licenses`.
CREATE OR REPLACE FUNCTION entitled.is_honoured(name text, licenses bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (SELECT id FROM entitled.licenses l WHERE l.account = name UNION ALL SELECT unnest(licenses)) own
        WHERE (SELECT valid AND last_valid_entitlements IS NULL FROM entitled.access WHERE license = own.id)
    );
END
$$;

-- Returns one license for each customer who has a valid license at this store, not counting licenses that have lost all
-- their entitlements. Each customer appears only once, so counting the rows counts customers.
CREATE OR REPLACE FUNCTION entitled.honoured_customers(of_store text) RETURNS TABLE (license bigint)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT l.id FROM entitled.licenses l
    WHERE l.store = of_store
      AND (SELECT valid AND last_valid_entitlements IS NULL FROM entitled.access WHERE license = l.id)
      AND NOT EXISTS (
          SELECT FROM entitled.licenses earlier JOIN entitled.access ON license = earlier.id
          WHERE earlier.account = l.account AND earlier.id < l.id AND earlier.store = l.store
            AND valid AND last_valid_entitlements IS NULL
          OFFSET 0
      )
$$;

-- Returns the licenses of customers who have lost access, or all their entitlements, at or after `since`. Users select
-- these licenses with the filter `denied_since`. A license is returned only if it gave access at some time after
-- `since`, and `lost_at` is when that access ended. A customer who still has a working license (see `is_honoured`), for
-- example after a change of plan, is left out.
CREATE OR REPLACE FUNCTION entitled.lost_licenses(since timestamptz) RETURNS TABLE (license bigint, lost_at timestamptz)
LANGUAGE sql STABLE STRICT PARALLEL SAFE AS $$
    SELECT held.license, max(p.ended_at)
    FROM (
        SELECT customer, max(lost_at) AS at FROM entitled.periods
        WHERE lost_at >= since AND NOT entitled.is_honoured(customer, licenses) GROUP BY customer
    ) loss,
        LATERAL (SELECT * FROM entitled.periods WHERE customer = loss.customer OFFSET 0) p,
        unnest(p.licenses) held (license)
    WHERE p.ended_at BETWEEN since AND loss.at
      AND (SELECT entitled.customer(account, id) = loss.customer FROM entitled.licenses WHERE id = held.license)
    GROUP BY held.license
$$;

-- Works out each store's loss alarm, which warns that many of the store's customers have lost access. `count` is the
-- number of customers who lost access, or all their entitlements, and have not got them back. `alarm` says whether the
-- alarm should be on now, and `raised` says whether it is on already. A store gets a row only if its alarm is on
-- already, or if it has lost at least two customers in the last day.
--
-- An alarm ends once `count` has fallen to a twentieth of its peak. The alarm does not wait for zero, because some
-- customers have really cancelled.
--
-- The function runs with its owner's rights, because a database role for monitoring may lack the right to read
-- accounts.
CREATE OR REPLACE FUNCTION entitled.losses(share float8)
RETURNS TABLE (
    store text, alarm boolean, raised boolean, since timestamptz, count bigint, licenses bigint, store_status text
)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH lost AS (
        -- A customer's licenses are denied one after another, and only the last denial sets `lost_at`. `since`
        -- therefore reaches back up to five minutes, to the first denial. An operator who overrides every license
        -- denied since that time then covers all of the customer's licenses, and not only the last.
        SELECT s.store, count(*), min((
            SELECT min(ended_at) FROM entitled.periods
            WHERE customer = p.customer
              AND ended_at >= least(p.lost_at, greatest(p.lost_at - interval '5 minutes', s.losses_after))
        )) AS since
        FROM entitled.periods p JOIN entitled.stores s ON s.store = p.lost_in_store
        WHERE share IS NOT NULL
          AND lost_at >= (SELECT least(now() - interval '1 day', min(losing_since)) FROM entitled.stores)
          AND lost_at >= coalesce(
              s.losing_since,
              greatest(now() - interval '1 day', CASE WHEN s.losses_after <= now() THEN s.losses_after END)
          )
          AND NOT EXISTS (SELECT FROM entitled.periods WHERE customer = p.customer AND began_at > p.lost_at OFFSET 0)
          -- A customer who lost all entitlements and then lost access is counted only once.
          AND NOT EXISTS (SELECT FROM entitled.periods WHERE customer = p.customer AND lost_at > p.lost_at OFFSET 0)
          AND NOT entitled.is_honoured(p.customer, p.licenses)
        GROUP BY 1
    ), judged AS MATERIALIZED (
        SELECT s.store, s.losing_since IS NOT NULL AS raised, least(s.losing_since, lost.since) AS since,
            coalesce(lost.count, 0) AS count,
            CASE
                WHEN lost.count IS NULL THEN false
                WHEN s.losing_since IS NOT NULL THEN 20 * lost.count > s.most_lost
                -- The alarm compares the lost customers with the customers who still have a valid license. The LIMIT
                -- stops counting the second group once it is large enough to rule out an alarm. Without the LIMIT,
                -- every license of the store would be read.
                ELSE (
                    SELECT lost.count >= count(*) OR lost.count >= 5 AND lost.count > share * (lost.count + count(*))
                    FROM (SELECT FROM entitled.honoured_customers(s.store) LIMIT lost.count / share + 1) kept
                )
            END AS alarm
        FROM entitled.stores s LEFT JOIN lost USING (store)
        WHERE s.losing_since IS NOT NULL OR lost.count >= 2
    )
    SELECT j.store COLLATE "default", j.alarm, j.raised, j.since, j.count, listed.*
    FROM judged j, LATERAL (
        SELECT count(*), mode() WITHIN GROUP (ORDER BY a.store_status)
        FROM entitled.lost_licenses(CASE WHEN j.alarm THEN j.since END) l,
            LATERAL (SELECT * FROM entitled.access WHERE license = l.license OFFSET 0) a
        WHERE a.store = j.store AND (a.override_until > now()) IS NOT TRUE
    ) listed
$$;

-- Counts, for each store, the customers who depend on an override. For each of these customers, the store has denied
-- the license, has taken away all its entitlements, or has been asked and has never given a verdict. The function runs
-- with its owner's rights, because a database role for monitoring may lack the right to read accounts.
CREATE OR REPLACE FUNCTION entitled.overridden_customers()
RETURNS TABLE (store text, count bigint, first_ends_at timestamptz, ending bigint, ending_unattended bigint)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT store COLLATE "default", count(*), min(until), count(*) FILTER (WHERE until <= now() + interval '24 hours'),
        count(*) FILTER (WHERE until <= now() + interval '24 hours' AND waits_for_the_store)
    FROM (
        SELECT a.store, max(a.override_until) AS until, bool_or(a.override_until_valid) AS waits_for_the_store
        FROM entitled.access a, LATERAL (SELECT account FROM entitled.licenses WHERE id = a.license OFFSET 0) l
        WHERE a.override_until > now()
          AND (NOT a.valid OR a.last_valid_entitlements IS NOT NULL OR a.valid IS NULL AND a.last_error IS NOT NULL)
          AND NOT entitled.is_honoured(l.account, '{}')
        GROUP BY a.store, entitled.customer(l.account, a.license)
    ) customers
    GROUP BY store
$$;

GRANT EXECUTE ON FUNCTION entitled.losses, entitled.overridden_customers TO PUBLIC;

-- sql/README.md explains the planner hints in this file.

-- Returns the entitlements that a license gave in a period. The entitlements are empty if the license was not part of
-- the period, and NULL if there is no period or the history has not kept the entitlements.
CREATE OR REPLACE FUNCTION entitled.given_in(period entitled.periods, own bigint) RETURNS jsonb
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT nullif(coalesce(period.entitlements -> (array_position(period.licenses, own) - 1), '{}'), 'null')
$$;

-- Returns the entitlements that a license last gave its customer, or NULL if the history does not know them.
CREATE OR REPLACE FUNCTION entitled.last_given(own bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
AS $$
BEGIN
    RETURN (
        SELECT entitled.given_in(p, own) FROM entitled.periods p
        WHERE p.customer = (SELECT entitled.customer(account, id) FROM entitled.licenses WHERE id = own) COLLATE "C"
          AND own = ANY (p.licenses)
        ORDER BY p.began_at DESC LIMIT 1
    );
END
$$;

-- Returns an account's last period, leaving out the brief periods in which its seats were being denied one by one. The
-- seats of one subscription lapse together, but they are checked one after another. The history then ends with brief
-- periods that hold only the seats that were still waiting for their check. This function passes over such periods, or
-- an override would give back only some of the seats.
CREATE OR REPLACE FUNCTION entitled.last_whole_period(name text) RETURNS entitled.periods
LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest entitled.periods;
    lapsed_together bigint[];
BEGIN
    SELECT * INTO newest FROM entitled.periods WHERE customer = name ORDER BY began_at DESC LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    lapsed_together := ARRAY(
        WITH denied AS MATERIALIZED (
            SELECT id, store, subscription_id, store_status FROM entitled.license_states
            WHERE account = name AND denied_since IS NOT NULL
        )
        SELECT id FROM denied WHERE (store, subscription_id, store_status) IN (
            SELECT store, subscription_id, store_status FROM denied WHERE id = ANY (newest.licenses)
        )
    );
    RETURN coalesce((
        SELECT p FROM (
            SELECT p FROM entitled.periods p
            WHERE customer = name AND ended_at > newest.lost_at - interval '5 minutes'
            ORDER BY cardinality(licenses) DESC, began_at DESC OFFSET 0
        ) largest_first
        WHERE (p).licenses @> newest.licenses AND (p).licenses <@ (newest.licenses || lapsed_together)
        LIMIT 1
    ), newest);
END
$$;

-- Returns the licenses that an override of an account applies to: the licenses of the account's last period. If the
-- account has none of these licenses left, the function returns the account's newest license, which is what the
-- customer is waiting for. In that choice, a license that has never been valid is preferred. A license that is not part
-- of the last period gives empty entitlements, because that license may stand for a plan that the customer had given
-- up.
CREATE OR REPLACE FUNCTION entitled.last_period(name text) RETURNS TABLE (license bigint, entitlements jsonb)
LANGUAGE sql STABLE AS $$
    WITH last AS MATERIALIZED (
        SELECT entitled.last_whole_period(name) AS period
    ), of_last_period AS (
        SELECT held AS license FROM last, unnest((period).licenses) held
        WHERE (SELECT account = name FROM entitled.licenses WHERE id = held)
    ), newest_license AS (
        SELECT id FROM entitled.licenses JOIN entitled.access a ON a.license = id
        WHERE account = name AND NOT EXISTS (SELECT FROM of_last_period)
        ORDER BY last_valid_entitlements IS NOT NULL, valid IS NOT NULL, id DESC LIMIT 1
    )
    SELECT license, entitled.given_in(period, license)
    FROM last, (SELECT * FROM of_last_period UNION ALL SELECT * FROM newest_license) chosen
$$;

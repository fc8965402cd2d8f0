-- sql/README.md explains the planner hints in this file.

-- Returns the entitlements that the license `own` gave its customer in the given period. Returns an empty object if the
-- license was not part of the period. Returns NULL if `period` is NULL, or if the entitlements were too large for the
-- history to keep.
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

-- Returns an account's last period of access, ignoring brief final periods in which its licenses were being denied one
-- by one. For example, a subscription with three licenses lapses, and the licenses are checked in turn. The history
-- then ends with a period of three licenses, a brief period of two, and a brief period of one. This function returns
-- the period of three, so that an override of the account gives back all three licenses.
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

-- Returns the licenses that an override of an account applies to, each with the entitlements that it gave in the
-- account's last period. Normally these are the licenses of that period.
--
-- If the account has none of those licenses, the function returns the one license that the customer is most likely
-- waiting for. It prefers a license without `last_valid_entitlements` (what a verdict took away), then a license
-- without a verdict, and then the newest. That license gets empty entitlements, or NULL if the account has no history.
-- Any entitlements that it had before are not used, because they may belong to a plan that the customer has given up.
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

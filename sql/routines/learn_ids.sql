-- sql/README.md explains the planner hints in this file.

-- Stores a `license_id` and a `subscription_id` on the license `own`. Ids from the store's answer are stored as
-- confirmed. A renewal webhook (`by_renewal`) supplies only a `subscription_id`, which is stored as unconfirmed. A
-- license that gains an id is checked once more, because it may have missed earlier webhooks that named that id.
-- Returns false, and stores nothing, if another transaction has locked the license.
CREATE OR REPLACE FUNCTION entitled.learn_ids(
    own bigint, named_license bigint, named_subscription bigint, by_renewal boolean
) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    gained text;
BEGIN
    IF entitled.lock_or_skip(ARRAY[own]) <> '{}' THEN
        RETURN false;
    END IF;
    SELECT concat_ws(', ',
        CASE WHEN license_id IS DISTINCT FROM named_license THEN 'license_id ' || named_license END,
        CASE WHEN NOT EXISTS (SELECT FROM entitled.subscriptions
            WHERE license = own AND subscription_id = named_subscription)
            THEN 'subscription_id ' || named_subscription END
    ) INTO gained FROM entitled.licenses WHERE id = own;

    UPDATE entitled.licenses SET license_id = named_license, license_id_confirmed = true
    WHERE id = own AND named_license IS NOT NULL;
    IF named_subscription IS NOT NULL THEN
        -- A subscription id from a renewal webhook never replaces an id from another source. The webhook may come from
        -- a staging copy of the store, whose ids can be wrong for the real store.
        UPDATE entitled.licenses
        SET subscription_id = named_subscription, subscription_from_renewal = by_renewal,
            subscription_id_confirmed = NOT by_renewal
        WHERE id = own AND (NOT by_renewal OR subscription_id IS NULL OR subscription_from_renewal);
        PERFORM entitled.link_subscriptions(ARRAY[own], ARRAY[named_subscription]);
    END IF;

    WITH marked AS (
        UPDATE entitled.access SET check_wanted = true
        WHERE license = own AND gained <> '' RETURNING store
    )
    INSERT INTO entitled.audit (store, license, action, detail) SELECT store, own, 'mapped', gained FROM marked;
    RETURN true;
END
$$;

-- Takes in the ids that an answer or a renewal names. Webhooks may have passed a license by while an id was unknown,
-- so one that gains an id is checked once more. Returns false if the license was busy.
CREATE OR REPLACE FUNCTION entitled.learn_ids(own bigint, named_license bigint, named_subscription bigint, by_renewal boolean)
RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    of_store text COLLATE "C";
    gained text[];
BEGIN
    SELECT store INTO of_store FROM entitled.access WHERE license = own FOR NO KEY UPDATE NOWAIT;
    UPDATE entitled.licenses SET license_id = named_license
    WHERE id = own AND license_id IS NULL AND named_license IS NOT NULL
      AND NOT EXISTS (SELECT FROM entitled.licenses WHERE license_id = named_license AND store = of_store);
    gained := CASE WHEN FOUND THEN ARRAY['license_id ' || named_license] END;

    IF named_subscription IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM entitled.subscriptions WHERE license = own AND subscription_id = named_subscription) THEN
            gained := gained || ('subscription_id ' || named_subscription);
        END IF;
        -- A staging clone can send a renewal, so its word yields to any other.
        UPDATE entitled.licenses SET subscription_id = named_subscription, subscription_from_renewal = by_renewal
        WHERE id = own AND (NOT by_renewal OR subscription_id IS NULL OR subscription_from_renewal);
        PERFORM entitled.link_subscriptions(ARRAY[own], ARRAY[named_subscription]);
    END IF;

    WITH marked AS (
        UPDATE entitled.access SET check_wanted = true, review_at = least(review_at, now())
        WHERE license = own AND gained IS NOT NULL RETURNING store
    )
    INSERT INTO entitled.audit (store, license, action, detail) SELECT store, own, 'mapped', array_to_string(gained, ', ') FROM marked;
    RETURN true;
-- An open import may be about to give one of these ids to another key.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN false;
END
$$;

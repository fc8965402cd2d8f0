-- Takes in the ids that answers and renewals name, in order. Webhooks may have passed a license by while
-- an id was unknown, so gaining one makes it due. Returns the licenses that were busy.
CREATE OR REPLACE FUNCTION entitled.learn_ids(
    of_store text, licenses bigint[], license_ids bigint[], subscription_ids bigint[], by_renewals boolean[]
) RETURNS SETOF bigint
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
    named record;
    gained text[];
BEGIN
    FOR named IN
        SELECT * FROM unnest(licenses, license_ids, subscription_ids, by_renewals)
            AS n (license, license_id, subscription_id, by_renewal)
        WHERE license <> ALL (busy)
    LOOP
        UPDATE entitled.licenses SET license_id = named.license_id
        WHERE id = named.license AND license_id IS NULL AND named.license_id IS NOT NULL
          AND NOT EXISTS (SELECT FROM entitled.licenses WHERE license_id = named.license_id AND store = of_store);
        gained := CASE WHEN FOUND THEN ARRAY['license_id ' || named.license_id] END;

        IF named.subscription_id IS NOT NULL THEN
            IF NOT EXISTS (SELECT FROM entitled.subscriptions WHERE license = named.license AND subscription_id = named.subscription_id) THEN
                gained := gained || ('subscription_id ' || named.subscription_id);
            END IF;
            -- A staging clone can send a renewal, so its word yields to any other.
            UPDATE entitled.licenses SET subscription_id = named.subscription_id, subscription_from_renewal = named.by_renewal
            WHERE id = named.license AND (NOT named.by_renewal OR subscription_id IS NULL OR subscription_from_renewal);
            PERFORM entitled.link_subscriptions(ARRAY[named.license], ARRAY[named.subscription_id]);
        END IF;

        WITH due AS (
            UPDATE entitled.access
            SET ids_version = ids_version + 1, next_check_at = least(next_check_at, clock_timestamp()),
                next_check_source = 'sweep', review_at = least(review_at, clock_timestamp())
            WHERE license = named.license AND gained IS NOT NULL
            RETURNING license
        )
        INSERT INTO entitled.audit (store, license, action, detail)
        SELECT of_store, license, 'mapped', array_to_string(gained, ', ') FROM due;
    END LOOP;
    RETURN QUERY SELECT unnest(busy);
-- An open import may be about to give one of these ids to another key.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN QUERY SELECT unnest(licenses);
END
$$;

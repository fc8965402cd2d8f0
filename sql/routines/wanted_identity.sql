-- sql/README.md explains the planner hints in this file.

-- Replaces a license's key with its new key, which the store has called valid. The new key is dropped instead if
-- another license has that key by now. Returns false if another transaction has locked the license or is registering
-- the new key, so that the caller can try again.
CREATE OR REPLACE FUNCTION entitled.accept_new_key(own bigint, of_generation integer) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    l entitled.licenses;
BEGIN
    PERFORM FROM entitled.access WHERE license = own AND generation = of_generation FOR NO KEY UPDATE NOWAIT;
    SELECT * INTO l FROM entitled.licenses WHERE id = own AND new_key IS NOT NULL AND FOUND;
    IF FOUND THEN
        -- The license's ids were confirmed for the old key, so they stay confirmed only if an import supplied the new
        -- key.
        UPDATE entitled.licenses
        SET license_key = new_key, key_hash = new_key_hash, license_id_confirmed = new_key_by_import,
            subscription_id_confirmed = subscription_id_confirmed AND new_key_by_import
        WHERE id = own
          AND NOT EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (l.new_key_hash, l.store));
        INSERT INTO entitled.audit (store, license, action, detail)
        VALUES (l.store, own, CASE WHEN FOUND THEN 'key_replaced' ELSE 'key_refused' END,
            CASE WHEN NOT FOUND THEN 'another license has it' END);
        UPDATE entitled.licenses SET new_key = NULL, new_key_hash = NULL, new_key_at = NULL WHERE id = own;
        UPDATE entitled.access SET generation = generation + 1, first_denied_at = NULL WHERE license = own;
    END IF;
    RETURN true;
-- An import that has not committed may be about to register the same key, so a conflict on the key also returns false.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN false;
END
$$;

-- Records that the store refused the license's wanted identity, in a call that started at `began`. `action` is written
-- to the audit trail. Returns false if another transaction has locked the license.
CREATE OR REPLACE FUNCTION entitled.refuse_identity(
    own bigint, of_generation integer, began timestamptz, action text, by_settings boolean, inactive boolean
) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF entitled.lock_or_skip(ARRAY[own]) <> '{}' THEN
        RETURN false;
    END IF;
    INSERT INTO entitled.audit (store, license, action)
    SELECT store, own, action FROM entitled.access
    WHERE license = own AND generation = of_generation AND refused_at IS NULL;
    UPDATE entitled.access
    SET refused_at = began, settings_refused = by_settings, reviewed_at = NULL,
        -- Drop an activation that was requested before the call, unless the store said that the license is inactive.
        -- Activating would not mend any other refusal.
        activation_wanted_at = CASE WHEN inactive OR activation_wanted_at > began THEN activation_wanted_at END,
        activation = CASE
            WHEN NOT inactive AND activation_wanted_at <= began THEN '{"outcome": "not_needed"}' ELSE activation
        END
    WHERE license = own AND generation = of_generation;
    RETURN true;
END
$$;

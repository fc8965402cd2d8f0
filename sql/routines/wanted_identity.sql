-- sql/README.md explains the planner hints in this file.

-- Replaces a license's key with its `new_key`, which the store has called valid. If another license has been given the
-- same key in the meantime, the old key stays and `new_key` is discarded. Returns false if another transaction has
-- locked the license or is registering the same key. The caller should then try again.
CREATE OR REPLACE FUNCTION entitled.accept_new_key(own bigint, of_generation integer) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    l entitled.licenses;
BEGIN
    PERFORM FROM entitled.access WHERE license = own AND generation = of_generation FOR NO KEY UPDATE NOWAIT;
    SELECT * INTO l FROM entitled.licenses WHERE id = own AND new_key IS NOT NULL AND FOUND;
    IF FOUND THEN
        -- The store's ids for this license were confirmed for the old key, and may be wrong for the new key. They count
        -- as confirmed afterwards only if the new key came from an import, because an import's ids are trusted.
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
-- Another transaction, such as an import, may be registering the same key at this moment. That causes a lock timeout or
-- a unique violation here. In both cases, return false so that the caller tries again.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN false;
END
$$;

-- Records that the store refused the new identity (key, domain or installation id) that the license was meant to switch
-- to. `began` is when the refused call started. `action` is written to the audit trail, unless a refusal is already
-- recorded on the license. Returns false if another transaction has locked the license.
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
        -- `inactive` is true if activating the license may fix the refusal, for example if the store calls the key
        -- inactive or unknown. If `inactive` is false, cancel any activation that was requested before the call.
        activation_wanted_at = CASE WHEN inactive OR activation_wanted_at > began THEN activation_wanted_at END,
        activation = CASE
            WHEN NOT inactive AND activation_wanted_at <= began THEN '{"outcome": "not_needed"}' ELSE activation
        END
    WHERE license = own AND generation = of_generation;
    RETURN true;
END
$$;

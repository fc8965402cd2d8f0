-- Takes in what the store has said about a new key. One that it accepts takes the old one's place, unless another
-- license has it by now, and the verdict stays until the next check. Returns false if the license was busy.
CREATE OR REPLACE FUNCTION entitled.store_new_key(own bigint, of_generation integer, accepted boolean) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    l entitled.licenses;
BEGIN
    PERFORM FROM entitled.access WHERE license = own AND generation = of_generation FOR NO KEY UPDATE NOWAIT;
    SELECT * INTO l FROM entitled.licenses WHERE id = own AND new_key IS NOT NULL AND FOUND;
    IF FOUND AND NOT accepted AND l.new_key_refused_at IS NULL THEN
        UPDATE entitled.licenses SET new_key_refused_at = now() WHERE id = own;
        INSERT INTO entitled.audit (store, license, action) VALUES (l.store, own, 'key_refused');
    ELSIF FOUND AND accepted THEN
        UPDATE entitled.licenses SET license_key = new_key, key_hash = new_key_hash
        WHERE id = own AND NOT EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (l.new_key_hash, l.store));
        INSERT INTO entitled.audit (store, license, action, detail)
        VALUES (l.store, own, CASE WHEN FOUND THEN 'key_replaced' ELSE 'key_refused' END, CASE WHEN NOT FOUND THEN 'another license has it' END);
        UPDATE entitled.licenses SET new_key = NULL, new_key_hash = NULL, new_key_at = NULL, new_key_refused_at = NULL WHERE id = own;
        UPDATE entitled.access SET generation = generation + 1, first_denied_at = NULL WHERE license = own;
    END IF;
    RETURN true;
-- An open import may be about to register this key.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN false;
END
$$;

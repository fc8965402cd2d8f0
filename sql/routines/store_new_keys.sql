-- Takes in what the store has said about new keys. One that it accepts takes the old one's place, unless another
-- license has it by now, and the verdict stays until the next check. Returns the licenses that were busy.
CREATE OR REPLACE FUNCTION entitled.store_new_keys(
    of_store text, licenses bigint[], generations integer[], began_at timestamptz[], accepted boolean[], inactive boolean[]
) RETURNS SETOF bigint
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms'
AS $$
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
    said record;
BEGIN
    FOR said IN
        SELECT s.*, l.new_key_hash, l.new_key_refused_at IS NULL AS first_word
        FROM unnest(licenses, generations, began_at, accepted, inactive) AS s (license, generation, began, accepted, inactive)
        JOIN entitled.access a USING (license, generation) JOIN entitled.licenses l ON l.id = s.license
        WHERE s.license <> ALL (busy) AND l.new_key IS NOT NULL
    LOOP
        IF NOT said.accepted THEN
            UPDATE entitled.licenses SET new_key_refused_at = said.began WHERE id = said.license;
            UPDATE entitled.access SET inactive_at = CASE WHEN said.inactive THEN said.began END WHERE license = said.license;
            INSERT INTO entitled.audit (store, license, action) SELECT of_store, said.license, 'key_refused' WHERE said.first_word;
            CONTINUE;
        END IF;
        UPDATE entitled.licenses SET license_key = new_key, key_hash = new_key_hash
        WHERE id = said.license AND NOT EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (said.new_key_hash, of_store));
        INSERT INTO entitled.audit (store, license, action, detail)
        VALUES (of_store, said.license, CASE WHEN FOUND THEN 'key_replaced' ELSE 'key_refused' END,
                CASE WHEN NOT FOUND THEN 'another license has it' END);
        UPDATE entitled.licenses SET new_key = NULL, new_key_hash = NULL, new_key_at = NULL, new_key_refused_at = NULL
        WHERE id = said.license;
        UPDATE entitled.access SET generation = generation + 1, first_denied_at = NULL WHERE license = said.license;
    END LOOP;
    RETURN QUERY SELECT unnest(busy);
-- An open import may be about to register one of these keys.
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN QUERY SELECT unnest(licenses);
END
$$;

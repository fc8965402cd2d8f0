-- Whoever changes licenses locks them by one of these two first. This one waits, always in one order, so that no two
-- can deadlock. It returns those that still exist.
CREATE OR REPLACE FUNCTION entitled.lock_licenses(licenses bigint[]) RETURNS SETOF bigint
LANGUAGE sql AS $$
    SELECT license FROM entitled.access WHERE license = ANY (licenses) ORDER BY license FOR NO KEY UPDATE
$$;

-- Locks those of these licenses that are free, and returns the others. What a check found about one
-- of them is written later, so that no license waits for another.
CREATE OR REPLACE FUNCTION entitled.lock_or_skip(licenses bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held bigint[] := ARRAY(SELECT license FROM entitled.access WHERE license = ANY (licenses) FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    IF cardinality(held) = cardinality(licenses) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT license FROM entitled.access WHERE license = ANY (licenses) AND license <> ALL (held));
END
$$;

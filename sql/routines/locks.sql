-- sql/README.md explains the planner hints in this file.

-- A transaction that changes licenses must first lock their rows in `access`, for example with `lock_licenses` or
-- `lock_or_skip`. `lock_licenses` waits for the locks, and always takes them in order of id, so that two callers cannot
-- deadlock. It returns the ids of the licenses that still exist.
CREATE OR REPLACE FUNCTION entitled.lock_licenses(licenses bigint[]) RETURNS SETOF bigint
LANGUAGE sql AS $$
    SELECT license FROM entitled.access WHERE license = ANY (licenses) ORDER BY license FOR NO KEY UPDATE
$$;

-- Locks the given licenses without waiting, and returns the ids of the licenses that another transaction has locked.
-- The caller writes its results for the returned licenses later, so that one locked license does not delay a batch.
CREATE OR REPLACE FUNCTION entitled.lock_or_skip(licenses bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held bigint[] := ARRAY(
        SELECT license FROM entitled.access WHERE license = ANY (licenses) FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    IF cardinality(held) = cardinality(licenses) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT license FROM entitled.access WHERE license = ANY (licenses) AND license <> ALL (held));
END
$$;

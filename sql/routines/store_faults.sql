-- Notes why these licenses got no verdict, unless a later check has brought one. One with a time in
-- `retries` has no row that would try it again, and gets one. Returns those that were busy.
CREATE OR REPLACE FUNCTION entitled.store_faults(
    of_store text, licenses bigint[], generations integer[], began_at timestamptz[], causes text[], answers text[],
    denials timestamptz[], retries interval[], inbox_ids bigint[], inactives boolean[]
) RETURNS SETOF bigint
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    busy bigint[] := entitled.lock_or_skip(licenses);
    asks entitled.ask[];
BEGIN
    WITH newest AS MATERIALIZED (
        SELECT f.*, a.last_error IS DISTINCT FROM f.cause AS news
        FROM unnest(licenses, generations, began_at, causes, answers, denials, retries, inbox_ids, inactives)
                AS f (license, generation, began, cause, answer, denied_at, retry_in, inbox_id, inactive),
            LATERAL (SELECT * FROM entitled.access WHERE license = f.license OFFSET 0) a
        WHERE f.license <> ALL (busy) AND a.generation = f.generation
          AND (a.verified_at BETWEEN f.began AND clock_timestamp()) IS NOT TRUE
    ), audited AS (
        INSERT INTO entitled.audit (store, license, inbox_id, action, detail)
        SELECT of_store, license, inbox_id, 'no_verdict', cause FROM newest WHERE news
    ), marked AS (
        UPDATE entitled.access a
        SET last_error = f.cause, last_answer = coalesce(f.answer, a.last_answer),
            first_denied_at = least(a.first_denied_at, f.denied_at), inactive_at = CASE WHEN f.inactive THEN f.began END
        FROM newest f WHERE a.license = f.license
    )
    SELECT array_agg(entitled.ask(of_store, license, 'sweep', not_before => clock_timestamp() + retry_in, attempts => 1))
    INTO asks FROM newest WHERE retry_in IS NOT NULL;

    PERFORM entitled.enqueue(asks);
    RETURN QUERY SELECT unnest(busy);
END
$$;

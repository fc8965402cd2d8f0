-- Returns the reason why a license has access or lacks it. The reasons `valid`, `grace` and `override` give access.
CREATE OR REPLACE FUNCTION entitled.reason(
    valid boolean, due_at timestamptz, grace interval, override_until timestamptz, stale boolean
) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN override_until > statement_timestamp() THEN 'override'
        WHEN valid IS NULL THEN 'unverified'
        WHEN NOT valid THEN 'denied'
        WHEN due_at + grace <= statement_timestamp() THEN 'grace_expired'
        WHEN stale THEN 'grace'
        ELSE 'valid'
    END
$$;

GRANT EXECUTE ON FUNCTION entitled.reason TO PUBLIC;

-- A verdict satisfies what was asked before its check began. One from the future, as after the clock
-- has stepped back, satisfies nothing.
CREATE OR REPLACE FUNCTION entitled.satisfies(verified_at timestamptz, asked_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT (verified_at > asked_at AND verified_at <= statement_timestamp()) IS TRUE
$$;

-- A view runs its functions with the reader's rights.
GRANT EXECUTE ON FUNCTION entitled.satisfies TO PUBLIC;

CREATE OR REPLACE FUNCTION entitled.is_stale(due_at timestamptz, grace interval, last_error text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT last_error IS NOT NULL OR due_at + least(grace, interval '5 minutes') <= statement_timestamp()
$$;

GRANT EXECUTE ON FUNCTION entitled.is_stale TO PUBLIC;

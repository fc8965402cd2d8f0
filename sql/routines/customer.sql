-- The name under which the history knows a customer. A license without an account is a customer of its own. No account's
-- name begins with a space, so the two kinds cannot meet.
CREATE OR REPLACE FUNCTION entitled.customer(account text, license bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT coalesce(account, ' license ' || license::text)
$$;

GRANT EXECUTE ON FUNCTION entitled.customer TO PUBLIC;

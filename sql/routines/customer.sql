-- Returns the name under which the history knows a customer. A license without an account counts as a customer by
-- itself, and gets a name that begins with a space. No account's name begins with a space, so the names never collide.
CREATE OR REPLACE FUNCTION entitled.customer(account text, license bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT coalesce(account, ' license ' || license::text)
$$;

GRANT EXECUTE ON FUNCTION entitled.customer TO PUBLIC;

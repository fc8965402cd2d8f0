-- The licenses that give an account access, or else gave it access last. One that was denied while another was still
-- valid is a former plan. If none has ever been valid, it is the newest, since that is what the customer is waiting for.
CREATE OR REPLACE FUNCTION entitled.last_access(name text) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH own AS (
        SELECT a.*, max(CASE WHEN valid THEN 'infinity' WHEN last_valid_entitlements IS NOT NULL
            THEN coalesce(last_valid_at, denied_since - interval '1 day') END) OVER () AS last_seen_valid
        FROM entitled.licenses JOIN entitled.access a ON license = id WHERE account = name
    )
    SELECT license FROM own WHERE valid OR override_until > now() OR last_valid_entitlements IS NOT NULL AND denied_since > last_seen_valid
    UNION
    (SELECT license FROM own WHERE last_seen_valid IS NULL ORDER BY valid IS NOT NULL, license DESC LIMIT 1)
$$;

-- Whether its customer has since changed to another plan, which is valid. Its loss is then no part of an incident.
CREATE OR REPLACE FUNCTION entitled.is_former_plan(own bigint) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT EXISTS (
        SELECT FROM entitled.licenses old JOIN entitled.licenses new USING (account, store) JOIN entitled.access a ON a.license = new.id
        WHERE old.id = own AND new.created_at > old.created_at AND a.valid AND a.lost_at IS NULL
    )
$$;

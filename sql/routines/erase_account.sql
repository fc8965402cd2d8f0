-- Removes an account's licenses, and takes its name and notes out of the past. Returns how many licenses it had.
CREATE OR REPLACE FUNCTION entitled.erase_account(name text) RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    held bigint[] := ARRAY(
        SELECT license FROM entitled.access WHERE license = ANY (ARRAY(SELECT id FROM entitled.licenses WHERE account = name))
        ORDER BY license FOR NO KEY UPDATE
    );
    count bigint;
BEGIN
    WITH removed AS (DELETE FROM entitled.licenses WHERE id = ANY (held) AND account = name RETURNING id, store)
    INSERT INTO entitled.audit (store, license, action, detail) SELECT store, id, 'removed', 'its account was erased' FROM removed;
    GET DIAGNOSTICS count = ROW_COUNT;

    -- The changes also show which licenses it had earlier, and until when.
    WITH scrubbed AS (
        UPDATE entitled.change_log
        SET account = nullif(account, name), account_entitled = CASE WHEN account <> name THEN account_entitled END,
            before = CASE WHEN before ->> 'account' = name THEN before || '{"account": null}' ELSE before END,
            after = CASE WHEN after ->> 'account' = name THEN after || '{"account": null}' ELSE after END
        WHERE account = name OR cause <> 'sweep' AND before ->> 'account' = name
        RETURNING id, at
    ), once_held AS (
        SELECT id, max(at) AS until FROM scrubbed GROUP BY id
    ), notes AS (
        UPDATE entitled.access SET override_note = 'erased' FROM once_held h
        WHERE license = h.id AND override_note IS NOT NULL AND NOT override_by_import AND (
            strpos(lower(override_note), lower(name)) > 0
            OR NOT EXISTS (SELECT FROM entitled.audit WHERE license = h.id AND action = 'override' AND at > h.until)
        )
    )
    UPDATE entitled.audit a SET detail = 'erased' FROM once_held h
    WHERE a.license = h.id AND (a.action IN ('override', 'updated') AND (a.at <= h.until OR strpos(lower(a.detail), lower(name)) > 0)
        OR a.action = 'removed' AND a.detail = 'account ' || name);
    INSERT INTO entitled.audit (action) VALUES ('erased');
    RETURN count;
END
$$;

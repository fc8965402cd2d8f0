-- Erases an account's name from the history, the feed, the audit trail and the notes on overrides. A note may also
-- describe the customer without naming them. So on each license that once belonged to the account, the notes that were
-- written before the license left the account are erased completely.
CREATE OR REPLACE FUNCTION entitled.erase_name(name text) RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    escaped text := regexp_replace(name, '([^[:alnum:]])', '\\\1', 'g');
    as_a_word text := '(?<![[:alnum:]])' || escaped || '(?![[:alnum:]])';
    -- Only a distinctive name is erased from other customers' notes. A number or a short word in such a note is more
    -- likely to mean something else.
    is_distinctive boolean := length(name) > 3 AND name ~ '[^0-9]';
BEGIN
    DELETE FROM entitled.periods WHERE customer = name;
    WITH changes AS (
        UPDATE entitled.change_log
        SET account = nullif(account, name), account_entitled = CASE WHEN account <> name THEN account_entitled END,
            account_event = CASE WHEN account <> name THEN account_event END,
            before = CASE WHEN before ->> 'account' = name THEN before || '{"account": null}' ELSE before END,
            after = CASE WHEN after ->> 'account' = name THEN after || '{"account": null}' ELSE after END
        -- `before` names another account than `account` only in a change that moves a license. A sweep never moves a
        -- license, so the JSON of a sweep's change need not be read.
        WHERE account = name OR cause <> 'sweep' AND before ->> 'account' = name
        RETURNING id, at
    ), entries AS (
        UPDATE entitled.audit SET detail = 'erased'
        WHERE action IN ('updated', 'merged', 'removed')
          AND detail ~ ('(^|, )account (.* to )?' || escaped || '( to .*)?$')
        RETURNING license, at
    ), once_held AS (
        SELECT id, max(at) AS until FROM (SELECT * FROM changes UNION ALL SELECT * FROM entries) named GROUP BY id
    ), notes AS (
        UPDATE entitled.access a
        SET override_note = CASE WHEN license IN (SELECT id FROM once_held) THEN 'erased'
            ELSE regexp_replace(override_note, as_a_word, '[erased]', 'gi') END
        WHERE override_until IS NOT NULL AND override_note <> 'import' AND (
            override_note ~* as_a_word AND (is_distinctive OR license IN (SELECT id FROM once_held))
            OR EXISTS (SELECT FROM once_held h WHERE h.id = a.license
                AND NOT EXISTS (SELECT FROM entitled.audit WHERE license = h.id
                    AND action = 'override' AND at > h.until))
        )
    )
    UPDATE entitled.audit a
    SET detail = CASE WHEN h.id IS NOT NULL THEN 'erased' ELSE regexp_replace(a.detail, as_a_word, '[erased]', 'gi') END
    FROM entitled.audit entry LEFT JOIN once_held h ON h.id = entry.license
    WHERE a.id = entry.id AND entry.action = 'override'
      AND (entry.at <= h.until OR entry.detail ~* as_a_word AND (is_distinctive OR h.id IS NOT NULL));
END
$$;

-- Removes an account's licenses, and erases the account's name and the names of accounts that were merged into it.
-- Returns the number of licenses removed.
CREATE OR REPLACE FUNCTION entitled.erase_account(name text) RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    -- Lock the account's licenses, and also every other license that has an override note other than 'import', because
    -- `erase_name` may have to rewrite any of these notes. One call takes all the locks, so that they are taken in
    -- order of id and cannot deadlock.
    held bigint[] := ARRAY(SELECT entitled.lock_licenses(ARRAY(
        SELECT id FROM entitled.licenses WHERE account = name
        UNION ALL
        SELECT license FROM entitled.access WHERE override_until IS NOT NULL AND override_note <> 'import'
    )));
    count bigint;
BEGIN
    WITH removed AS (DELETE FROM entitled.licenses WHERE id = ANY (held) AND account = name RETURNING id, store)
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'removed', 'its account was erased' FROM removed;
    GET DIAGNOSTICS count = ROW_COUNT;

    -- Take the feed's lock, because `erase_name` updates rows of `change_log`. The statements that give changes their
    -- cursors or prune them write the same rows, and hold this lock while they do.
    PERFORM FROM entitled.change_feed FOR NO KEY UPDATE;
    PERFORM entitled.erase_name(each) FROM unnest(ARRAY(
        WITH RECURSIVE names (known) AS (
            SELECT name
            UNION
            SELECT former FROM names, entitled.audit,
                substr(left(detail, -length(' to ' || known)), length('account ') + 1) AS former
            WHERE action = 'merged' AND detail = format('account %s to %s', former, known)
              -- Skip a former name that has licenses again, because another customer may have taken the name.
              AND NOT EXISTS (SELECT FROM entitled.licenses WHERE account = former)
        )
        SELECT * FROM names
    )) AS each;
    INSERT INTO entitled.audit (action) VALUES ('erased');
    RETURN count;
END
$$;

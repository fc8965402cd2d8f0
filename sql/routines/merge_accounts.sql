-- Moves the licenses of the account `from_name` to the account `into_name`, and returns the number of licenses moved.
CREATE OR REPLACE FUNCTION entitled.merge_accounts(from_name text, into_name text) RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    moved bigint[] :=
        ARRAY(SELECT entitled.lock_licenses(ARRAY(SELECT id FROM entitled.licenses WHERE account = from_name)));
    announced bigint[];
    detail text := format('account %s to %s', from_name, into_name);
BEGIN
    WITH updated AS (
        UPDATE entitled.licenses SET account = into_name WHERE id = ANY (moved) AND account = from_name RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO moved FROM updated;

    -- `announce` compares each license with its row in the table `announced`. A license that has never appeared in the
    -- feed has no such row, so add a row that names the old account. Otherwise the license would seem to have belonged
    -- to the new account all along, and the move would not be logged.
    INSERT INTO entitled.announced SELECT unnest(moved), entitled.unverified_state(from_name) ON CONFLICT DO NOTHING;
    announced := ARRAY(
        SELECT serial FROM entitled.announce(moved, array_fill('account_changed'::text, ARRAY[cardinality(moved)]))
    );
    -- Mark these changes as `merged`. `publish` then moves the old account's history to the new account, which it does
    -- not do when a license is merely transferred between accounts.
    UPDATE entitled.change_log SET account_event = 'merged' WHERE serial = ANY (announced);
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'updated', detail FROM entitled.licenses WHERE id = ANY (moved)
    UNION ALL
    SELECT NULL, NULL, 'merged', detail WHERE moved <> '{}';
    RETURN cardinality(moved);
END
$$;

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

    -- Record the old account for each license that has never been announced. Otherwise a license that is still
    -- unverified would seem to have belonged to the new account all along.
    INSERT INTO entitled.announced SELECT unnest(moved), entitled.unverified_state(from_name) ON CONFLICT DO NOTHING;
    announced := ARRAY(
        SELECT serial FROM entitled.announce(moved, array_fill('account_changed'::text, ARRAY[cardinality(moved)]))
    );
    -- `merged` tells `publish` that these changes are a merge and not a transfer, so that `publish` moves the old
    -- account's history to the new account.
    UPDATE entitled.change_log SET account_event = 'merged' WHERE serial = ANY (announced);
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'updated', detail FROM entitled.licenses WHERE id = ANY (moved)
    UNION ALL
    SELECT NULL, NULL, 'merged', detail WHERE moved <> '{}';
    RETURN cardinality(moved);
END
$$;

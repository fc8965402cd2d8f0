-- This is the first part of the registration statement for an import. For each row of the imported file, it finds the
-- existing license that the row is about, if there is one.
WITH given AS (
    SELECT DISTINCT ON (key_hash, store) *, true AS imported, $activate AS activates, $override_for AS override_for
    FROM pg_temp.import ORDER BY key_hash, store, line
), holders AS (
    -- Find each row's holder: an existing license that has a different key than the row, but already has the row's
    -- `license_id` as a confirmed id.
    SELECT DISTINCT ON (w.line) w.line, h.id, own_row.line IS NOT NULL AS is_in_file,
        -- If the holder is denied and its key is not in the file, the holder gives up the id to this row, unless the
        -- row replaces the holder's key. Giving up an id is needed after a store is restored from a backup: the store
        -- forgets its newest licenses, and reuses their ids for new keys.
        own_row.line IS NULL AND (SELECT valid IS FALSE FROM entitled.access WHERE license = h.id) AS yields_id,
        (h.subscription_id <> w.subscription_id) IS TRUE AND NOT EXISTS (
            SELECT FROM entitled.subscriptions s WHERE (s.license, s.subscription_id) = (h.id, w.subscription_id)
        ) AS of_other_subscription,
        -- A row without an account never counts as a mismatch of accounts, because a file that a store exported has no
        -- accounts at all.
        w.account IS NOT NULL AND h.account IS DISTINCT FROM w.account AS of_other_account
    FROM given w
    JOIN entitled.licenses h ON (h.license_id, h.store) = (w.license_id, w.store) AND h.key_hash <> w.key_hash
    LEFT JOIN given own_row ON (own_row.key_hash, own_row.store) = (h.key_hash, h.store)
    WHERE h.license_id_confirmed AND w.license_id_confirmed
      -- A license does not count as a holder if `ids_move` is true and the file gives that license a different id.
      AND (own_row.license_id_confirmed AND $ids_move) IS NOT TRUE
    ORDER BY w.line, h.account IS DISTINCT FROM w.account, h.id DESC
), matched AS (
    SELECT w.*, same_key.id IS NOT NULL AS is_registered, coalesce(same_key.id, replaced.id) AS license,
        replaced.id IS NOT NULL AS replaces_key,
        replaced.id IS NOT NULL AND holder.of_other_account AS is_wrong_account,
        holder.yields_id IS FALSE AS id_is_taken,
        CASE WHEN holder.yields_id AND replaced.id IS NULL THEN holder.id END AS takes_id_of
    FROM given w
    LEFT JOIN entitled.licenses same_key ON (same_key.key_hash, same_key.store) = (w.key_hash, w.store)
    LEFT JOIN holders holder USING (line),
    LATERAL (SELECT CASE
        WHEN $replace_keys AND same_key.id IS NULL AND NOT holder.is_in_file AND NOT holder.of_other_subscription
         AND NOT (holder.yields_id AND holder.of_other_account) THEN holder.id
    END) replaced (id)
    WHERE coalesce(same_key.id, replaced.id) IS NOT NULL OR NOT $update_only
),

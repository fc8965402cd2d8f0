-- A key that the store has never called valid must not keep its own account's right key from the id.
UPDATE entitled.licenses SET license_id = NULL
WHERE id = (
    SELECT license FROM entitled.licenses l JOIN entitled.access a ON a.license = l.id
    WHERE (l.license_id, l.store, l.account) = ($license_id, $store, $account) AND NOT valid AND last_valid_entitlements IS NULL
    FOR NO KEY UPDATE OF a
)
RETURNING id

SELECT * FROM entitled.claim_rows(
    of_store => $store, rooms => $rooms, low_waters => $low_waters, busy_kinds => $busy_kinds, busy_ids => $busy_ids,
    new_token => $token, lease => $lease
)

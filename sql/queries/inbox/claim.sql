SELECT * FROM entitled.claim_rows(
    of_store => $store, rooms => $rooms, low_waters => $low_waters, busy_subscriptions => $busy_subscriptions,
    new_token => $token, lease => $lease
)

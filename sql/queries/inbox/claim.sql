SELECT * FROM entitled.turns_of(
    (SELECT array_agg(claimed) FROM entitled.claim_rows(
        of_store => $store, urgent_lanes => $urgent_lanes, urgent_room => $urgent_room,
        background_lanes => $background_lanes, background_room => $background_room,
        token => $token, lease => $lease, low_water => $low_water
    ) claimed),
    licenses_a_turn => $licenses_a_turn, settle => $settle
)

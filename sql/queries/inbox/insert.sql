SELECT * FROM entitled.insert_events(
    stores => $stores, event_ids => $event_ids, event_types => $event_types, payloads => $payloads,
    target_kinds => $target_kinds, target_ids => $target_ids
)

SELECT * FROM entitled.store_faults(
    $store, $licenses, $faults::jsonb,
    new_settle => $settle, new_backoff_base => $backoff_base, new_sweep_interval => $sweep_interval
)

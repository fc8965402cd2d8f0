SELECT * FROM entitled.store_verdicts(
    $store, $licenses, $verdicts::jsonb,
    new_grace => $grace, new_settle => $settle, new_sweep_interval => $sweep_interval
)

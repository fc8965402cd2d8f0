SELECT * FROM entitled.store_verdicts(
    $store, $licenses, $verdicts::jsonb, new_grace => $grace, settle => $settle, sweep_interval => $sweep_interval, spread => $spread
)

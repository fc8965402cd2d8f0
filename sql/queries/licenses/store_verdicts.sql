SELECT * FROM entitled.store_verdicts(
    of_store => $store, new_grace => $grace, settle => $settle, licenses => $licenses, generations => $generations,
    ids_versions => $ids_versions, began_at => $began_at, valids => $valids, store_statuses => $store_statuses,
    expiries => $expiries, entitlement_texts => $entitlements, answers => $answers, doubts => $doubts,
    next_checks => $next_checks, next_sources => $next_sources, webhook_times => $webhook_times, webhooks => $webhooks,
    inbox_ids => $events, causes => $causes, inactives => $inactives
)

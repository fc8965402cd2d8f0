SELECT * FROM entitled.store_faults(
    of_store => $store, licenses => $licenses, generations => $generations, began_at => $began_at, causes => $causes,
    answers => $answers, denials => $denials, retries => $retries, inbox_ids => $events, inactives => $inactives
)

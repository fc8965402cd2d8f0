SELECT * FROM entitled.store_new_keys(
    of_store => $store, licenses => $licenses, generations => $generations, began_at => $began_at, accepted => $accepted,
    inactive => $inactive
)

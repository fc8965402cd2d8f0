SELECT FROM entitled.end_leases(of_store => $store, ids => $events, tokens => $tokens,
    outcomes => $outcomes, settle => $settle)

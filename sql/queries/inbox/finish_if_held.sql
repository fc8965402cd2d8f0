SELECT FROM entitled.finish_rows(
    of_store => $store, ids => $events, tokens => $tokens, outcomes => $outcomes, rests => $rests,
    longest_rest => $longest_rest
)

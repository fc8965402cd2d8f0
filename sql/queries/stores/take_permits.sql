SELECT * FROM entitled.take_permits(
    $store, requested => $requested, calls_per_second => $calls_per_second, burst => $burst,
    despite_outage => $despite_outage, despite_pause => $despite_pause
)

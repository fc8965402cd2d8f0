SELECT * FROM entitled.take_permits(
    of_store => $store, wanted => $wanted, calls_per_second => $calls_per_second, burst => $burst, for_probe => $for_probe
)

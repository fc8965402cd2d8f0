UPDATE entitled.stores
SET breaker_version = breaker_version + 1, faults = $faults, only_failing_license = $only_failing_license,
    last_fault = $last_fault, down_since = $down_since, probe_at = $probe_at, probes = $probes,
    denials_unconfirmed = $denials_unconfirmed, distrusted_until = $distrusted_until
WHERE store = $store AND breaker_version = $version
RETURNING store

SELECT breaker_version, faults, only_failing_license, last_fault, down_since, probe_at, probes,
    denials_unconfirmed, distrusted_until, clock_timestamp() AS now,
    EXISTS (SELECT FROM entitled.licenses WHERE store = $store OFFSET 1) AS has_two_licenses
FROM entitled.stores
WHERE store = $store

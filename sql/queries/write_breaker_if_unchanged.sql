UPDATE entitled.stores
SET breaker_version = breaker_version + 1, faults = $3, only_failing_license = $4, last_fault = $5,
    down_since = $6, probe_at = $7, probes = $8, denials_unconfirmed = $9
WHERE store = $1 AND breaker_version = $2
RETURNING store

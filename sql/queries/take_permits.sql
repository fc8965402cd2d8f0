-- $1 store, $2 wanted, $3 calls a second, $4 burst, $5 whether it is for a probe.
WITH locked AS MATERIALIZED (
    SELECT * FROM entitled.stores WHERE store = $1 FOR NO KEY UPDATE
), timed AS MATERIALIZED (
    SELECT *, clock_timestamp() AS now, (paused_at IS NOT NULL OR down_since IS NOT NULL) AND NOT $5 AS held
    FROM locked
), bucket AS (
    SELECT *, least($4, budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * $3) AS available
    FROM timed
), decided AS (
    SELECT *, CASE WHEN held THEN 0 ELSE least($2, floor(available)) END AS granted FROM bucket
), taken AS (
    UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now
    FROM decided d WHERE s.store = $1 AND d.granted > 0
)
SELECT granted::integer, now AS at, held,
    greatest(0, 1 - (available - granted)) / $3 AS next_in_seconds,
    faults > 0 OR down_since IS NOT NULL OR denials_unconfirmed AS troubled
FROM decided

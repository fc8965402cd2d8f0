UPDATE entitled.stores SET down_since = NULL, probe_at = NULL, last_fault = NULL, denials_unconfirmed = false, retry_wanted_at = now()
WHERE store = $store AND down_since IS NOT NULL
RETURNING store

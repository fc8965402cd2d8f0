UPDATE entitled.stores s
SET rate = entitled.halved_rate(s, $calls_per_second), rate_at = now(), rate_doubles_in = $rate_doubles_in
WHERE store = $store

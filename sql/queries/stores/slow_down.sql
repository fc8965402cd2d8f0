UPDATE entitled.stores s
SET rate = greatest(least($calls_per_second, 0.01), 0.8 * entitled.allowed_rate(s, $calls_per_second)), rate_at = now(), calls = 0
WHERE store = $store

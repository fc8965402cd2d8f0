INSERT INTO entitled.stores (store, served_at)
SELECT store, now() FROM unnest($stores) AS store ORDER BY store
ON CONFLICT (store) DO UPDATE SET served_at = excluded.served_at

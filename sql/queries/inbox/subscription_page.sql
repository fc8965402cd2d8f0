SELECT license, (SELECT verified_at FROM entitled.access a WHERE a.license = t.license) AS verified_at
FROM entitled.targets($store, 'subscription', $subscription, $after, $limit) t
ORDER BY license

SELECT s.*, p.entitlements AS entitlements_then
FROM (SELECT * FROM entitled.last_period($account) ORDER BY license LIMIT $limit) p,
    entitled.states_of(ARRAY[p.license]) s
ORDER BY s.id

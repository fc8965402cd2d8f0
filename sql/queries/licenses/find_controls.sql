-- What stands to be lost by a bare denial, and the valid licenses to compare it with: some of other
-- subscriptions, going round from the given one, and some of its own.
WITH denied AS MATERIALIZED (
    SELECT l.id, l.subscription_id, l.valid OR $just_valid AS valid, l.first_denied_at, s.distrusted_until
    FROM entitled.licenses_to_check l, entitled.stores s WHERE l.id = $license AND s.store = $store
), strangers AS (
    SELECT c.* FROM denied d, (VALUES ($from, 9e18::bigint), (0, $from - 1)) AS lap (first, last), LATERAL (
        SELECT * FROM entitled.licenses_to_check
        WHERE store = $store AND id BETWEEN lap.first AND lap.last AND id <> d.id AND valid
          AND (subscription_id = d.subscription_id) IS NOT TRUE
        ORDER BY id LIMIT $limit
    ) c
    WHERE d.valid LIMIT $limit
), siblings AS (
    SELECT c.* FROM denied d, (VALUES ($from, 9e18::bigint), (0, $from - 1)) AS lap (first, last), LATERAL (
        SELECT l.* FROM entitled.subscriptions s JOIN entitled.licenses_to_check l ON l.id = s.license
        WHERE (s.subscription_id, s.store) = (d.subscription_id, $store) AND s.license BETWEEN lap.first AND lap.last
          AND l.id <> d.id AND l.valid AND l.subscription_id = d.subscription_id
        ORDER BY s.license LIMIT $limit
    ) c
    WHERE d.valid LIMIT $limit
)
SELECT d.valid IS TRUE AS was_valid, d.first_denied_at AS denied_before_at, d.distrusted_until, c.*
FROM denied d
LEFT JOIN (SELECT * FROM strangers UNION ALL SELECT * FROM siblings LIMIT $limit) c ON true

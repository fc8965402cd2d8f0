WITH acknowledged AS (
    UPDATE entitled.stores s SET losing_since = NULL, most_lost = 0, losses_after = clock_timestamp()
    FROM entitled.losses($share) l WHERE s.store = $store AND l.store = $store AND l.alarm
    RETURNING l.count
), audited AS (
    INSERT INTO entitled.audit (store, action, detail) SELECT $store, 'acknowledged', count || ' lost' FROM acknowledged
)
SELECT coalesce(max(count), 0) FROM acknowledged

WITH acknowledged AS (
    UPDATE entitled.stores s SET losing_since = NULL, most_lost = 0, losses_after = clock_timestamp()
    FROM entitled.losses($share) l WHERE s.store = $store AND l.store = $store AND l.alarm
    RETURNING l.count, l.since
), audited AS (
    -- The audit entry records when the alarm's losses began, as the function `losses` gives that time. The dashboard
    -- parses the time from the text after "since", and passes it to the filter `denied_since` to list the alarm's
    -- customers later.
    INSERT INTO entitled.audit (store, action, detail)
    SELECT $store, 'acknowledged',
        count || ' lost since ' || to_char(since AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
    FROM acknowledged
)
SELECT coalesce(max(count), 0) FROM acknowledged

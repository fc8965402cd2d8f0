-- Records what time alone has changed. No event to come can end grace before `now + grace`.
WITH due AS MATERIALIZED (
    SELECT id, (override_until <= statement_timestamp() AND override_until >= review_at) IS TRUE AS override_ended
    FROM entitled.licenses WHERE review_at <= statement_timestamp()
    ORDER BY review_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), reviewed AS (
    UPDATE entitled.licenses l
    SET review_at = least(
        -- Not from `s`, whose snapshot may be older than the lock.
        CASE WHEN l.override_until > statement_timestamp() THEN l.override_until END,
        CASE WHEN s.grace_ends_at > statement_timestamp()
            THEN least(s.grace_ends_at, statement_timestamp() + l.grace) END
    )
    FROM due, LATERAL (SELECT * FROM entitled.license_states WHERE id = due.id OFFSET 0) s
    WHERE l.id = due.id
    RETURNING l.id, l.store, s.reason = 'grace_expired' AS locked_out,
        CASE WHEN due.override_ended THEN 'override_ended' ELSE 'grace_ended' END AS cause
), audited AS (
    INSERT INTO entitled.audit (store, license, action)
    SELECT store, id, cause FROM reviewed WHERE locked_out OR cause = 'override_ended'
)
SELECT store, count(*), count(*) FILTER (WHERE locked_out) AS locked_out,
    (SELECT entitled.announce(array_agg(id), array_agg(cause)) FROM reviewed) AS announced
FROM reviewed GROUP BY store

-- Queues one page of the licenses that have no confirmed id of the kind that an unmapped event named.
-- Rounds rest for ten times as long as their calls take, and follow the latest event up until the next would be a
-- sweep away. Returns the store, if any was due.
WITH round AS MATERIALIZED (
    SELECT u.*, s.rate FROM entitled.unmapped_events u JOIN unnest($stores, $rates) AS s (store, rate) USING (store)
    WHERE due_at <= now() ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE OF u SKIP LOCKED
), page AS MATERIALIZED (
    SELECT r.*, ARRAY(
        (SELECT id FROM entitled.licenses WHERE r.kind = 'license' AND store = r.store AND id > r.after AND NOT license_id_confirmed
         ORDER BY id LIMIT $limit)
        UNION ALL
        (SELECT id FROM entitled.licenses WHERE r.kind = 'subscription' AND store = r.store AND id > r.after
            AND NOT subscription_id_confirmed AND has_subscription IS NOT FALSE
         ORDER BY id LIMIT $limit)
    ) AS ids
    FROM round r
), to_check AS MATERIALIZED (
    SELECT license FROM entitled.access WHERE license = ANY ((SELECT ids FROM page)::bigint[]) AND key_state <> 'typo'
)
UPDATE entitled.unmapped_events u
SET after = coalesce(p.ids[$limit], 0), rests_until = next.rests_until, due_at = CASE
    WHEN cardinality(p.ids) = $limit THEN now()
    WHEN next.follow_up_at < now() + $sweep_interval THEN greatest(next.follow_up_at, next.rests_until)
END
FROM page p, LATERAL (
    SELECT entitled.follow_up_at(p.latest_at, now(), $settle) AS follow_up_at, least(
        CASE p.after WHEN 0 THEN now() + $settle ELSE p.rests_until END + make_interval(secs => 10 * (SELECT count(*) FROM to_check) / p.rate),
        now() + $sweep_interval
    ) AS rests_until
) next
WHERE (u.store, u.kind) = (p.store, p.kind)
RETURNING u.store, (SELECT count(*) FROM entitled.enqueue(
    ARRAY(SELECT license FROM to_check), 'sweep', in_background => true, sweep_interval => $sweep_interval
))

WITH traffic AS (
    SELECT * FROM unnest($stores, $deliveries, $verdicts) AS t (store, deliveries, verdicts) ORDER BY store
), hourly AS (
    INSERT INTO entitled.hourly_activity AS h
    SELECT date_trunc('hour', now(), 'UTC'), store, deliveries, verdicts FROM traffic
    ON CONFLICT (hour, store) DO UPDATE
    SET deliveries = h.deliveries + excluded.deliveries, verdicts = h.verdicts + excluded.verdicts
), latest AS (
    INSERT INTO entitled.stores AS s (store, last_webhook_at, last_verdict_at)
    SELECT store, CASE WHEN deliveries > 0 THEN now() END, CASE WHEN verdicts > 0 THEN now() END FROM traffic
    ON CONFLICT (store) DO UPDATE
    SET last_webhook_at = coalesce(excluded.last_webhook_at, s.last_webhook_at),
        last_verdict_at = coalesce(excluded.last_verdict_at, s.last_verdict_at)
), secrets AS (
    INSERT INTO entitled.secret_uses
    SELECT store, secret, now() FROM unnest($signed_stores, $secrets) AS u (store, secret) ORDER BY store, secret
    ON CONFLICT (store, secret) DO UPDATE SET last_signed_at = excluded.last_signed_at
)
INSERT INTO entitled.rejections AS r
SELECT store, reason, count, now(), CASE reason WHEN 'unknown store' THEN $named_store END
FROM unnest($rejecting_stores, $reasons, $counts) AS n (store, reason, count)
ORDER BY store, reason
ON CONFLICT (store, reason) DO UPDATE SET count = r.count + excluded.count, last_at = excluded.last_at,
    named_store = coalesce(excluded.named_store, CASE WHEN r.last_at > now() - interval '1 day' THEN r.named_store END)

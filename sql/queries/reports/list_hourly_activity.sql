SELECT hour, coalesce(sum(deliveries), 0)::bigint AS deliveries, coalesce(sum(verdicts), 0)::bigint AS verdicts
FROM generate_series(date_trunc('hour', now(), 'UTC') - interval '23 hours', now(), interval '1 hour') AS hour
LEFT JOIN entitled.hourly_activity USING (hour)
GROUP BY hour ORDER BY hour

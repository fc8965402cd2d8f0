SELECT hour, coalesce(traffic.deliveries, 0) AS deliveries, coalesce(traffic.verdicts, 0) AS verdicts,
    coalesce(lost, 0) AS lost, coalesce(gained, 0) AS gained
FROM generate_series(date_trunc('hour', now(), 'UTC') - interval '23 hours', now(), interval '1 hour') AS hour
LEFT JOIN (
    SELECT hour, sum(deliveries)::bigint AS deliveries, sum(verdicts)::bigint AS verdicts
    FROM entitled.hourly_activity GROUP BY 1
) traffic USING (hour)
LEFT JOIN entitled.hourly_access USING (hour)
ORDER BY hour

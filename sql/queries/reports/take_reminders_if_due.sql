INSERT INTO entitled.reminders AS r (store, alert, sent_at)
SELECT store, $alert, now() FROM unnest($stores) AS store ORDER BY store
ON CONFLICT (store, alert) DO UPDATE SET sent_at = excluded.sent_at
WHERE r.sent_at NOT BETWEEN now() - $quiet AND now() + $quiet
RETURNING store

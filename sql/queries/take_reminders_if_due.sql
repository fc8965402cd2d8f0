INSERT INTO entitled.reminders AS r (store, alert, sent_at)
SELECT store, $2, now() FROM unnest($1) AS store ORDER BY store
ON CONFLICT (store, alert) DO UPDATE SET sent_at = excluded.sent_at WHERE r.sent_at <= now() - $3
RETURNING store

SELECT * FROM entitled.schedule_settles(
    settle => $settle, licenses => $licenses, webhook_times => $webhook_times, webhooks => $webhooks
)

WITH licenses AS (DELETE FROM entitled.licenses WHERE store = $1),
    inbox AS (DELETE FROM entitled.webhook_inbox WHERE trusted_store_id = $1),
    audit AS (DELETE FROM entitled.audit WHERE store = $1),
    activity AS (DELETE FROM entitled.hourly_activity WHERE store = $1),
    secrets AS (DELETE FROM entitled.secret_uses WHERE store = $1),
    rejections AS (DELETE FROM entitled.rejections WHERE store = $1),
    reminders AS (DELETE FROM entitled.reminders WHERE store = $1)
DELETE FROM entitled.stores WHERE store = $1

WITH licenses AS (
        DELETE FROM entitled.licenses
        WHERE id = ANY (ARRAY(SELECT entitled.lock_licenses(ARRAY(
            SELECT id FROM entitled.licenses WHERE store = $store
        ))))
    ),
    inbox AS (DELETE FROM entitled.webhook_inbox WHERE trusted_store_id = $store),
    unmapped AS (DELETE FROM entitled.unmapped_events WHERE store = $store),
    audit AS (DELETE FROM entitled.audit WHERE store = $store),
    audited AS (INSERT INTO entitled.audit (action, detail) VALUES ('store_removed', $store)),
    activity AS (DELETE FROM entitled.hourly_activity WHERE store = $store),
    secrets AS (DELETE FROM entitled.secret_uses WHERE store = $store),
    rejections AS (DELETE FROM entitled.rejections WHERE store = $store),
    reminders AS (DELETE FROM entitled.reminders WHERE store = $store)
DELETE FROM entitled.stores WHERE store = $store

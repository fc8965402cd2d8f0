CREATE OR REPLACE VIEW entitled.entitlements AS
SELECT id, store, license_id, subscription_id, account, entitled, reason, entitled_until,
    store_status, expires_at, entitlements, verified_at, stale, denied_since, last_valid_entitlements,
    product, store_message
FROM entitled.license_states;

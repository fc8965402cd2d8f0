WITH finished AS (
    UPDATE entitled.webhook_inbox i
    SET status = 'done', processed_at = clock_timestamp(), outcome = f.outcome, last_error = NULL,
        lease_token = NULL, lease_expires_at = NULL, fan_out_after = 0, fan_out_fault = NULL
    FROM unnest($2, $3, $4) AS f (id, token, outcome)
    WHERE i.id = f.id AND i.lease_token = f.token AND i.lease_expires_at > clock_timestamp()
    RETURNING i.id, i.outcome, i.target_kind
), unmapped AS (
    SELECT id, target_kind FROM finished WHERE outcome = 'unmapped'
), audited AS (
    INSERT INTO entitled.audit (store, inbox_id, action, detail)
    SELECT $1, id, 'unmapped', 'Unmapped store event skipped' FROM unmapped
)
UPDATE entitled.stores
SET unmapped_licenses = unmapped_licenses OR 'license' IN (SELECT target_kind FROM unmapped WHERE target_kind IS NOT NULL),
    unmapped_subscriptions = unmapped_subscriptions OR 'subscription' IN (SELECT target_kind FROM unmapped WHERE target_kind IS NOT NULL)
WHERE store = $1 AND EXISTS (SELECT FROM unmapped)

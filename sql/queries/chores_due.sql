-- The one statement of an idle tick. $1 is the pause between bringing a store's licenses forward.
-- $2 is the low water: under an old transaction, the indexes below it are full of dead rows.
WITH oldest AS MATERIALIZED (
    SELECT
        (SELECT min(lease_expires_at) FROM entitled.webhook_inbox
         WHERE status = 'processing' AND lease_expires_at BETWEEN $2 AND now()) AS lease,
        (SELECT min(settle_at) FROM entitled.licenses WHERE settle_at BETWEEN $2 AND now()) AS settle
)
SELECT
    lease IS NOT NULL AS leases,
    settle IS NOT NULL AS settles,
    least(lease, settle, now()) - interval '15 seconds' AS low_water,
    (SELECT min(sweep_at) FROM entitled.licenses WHERE sweep_at <= now()) IS NOT NULL AS sweeps,
    (SELECT min(review_at) FROM entitled.licenses WHERE review_at <= now()) IS NOT NULL AS reviews,
    EXISTS (SELECT FROM entitled.stores
            WHERE (unmapped_licenses OR unmapped_subscriptions) AND brought_forward_at <= now() - $1
               OR forward_after IS NOT NULL) AS unmapped,
    (SELECT min(serial) FROM entitled.change_log WHERE cursor IS NULL) IS NOT NULL AS unpublished,
    (SELECT head FROM entitled.change_feed) AS head,
    current_setting('transaction_read_only')::boolean AS read_only,
    (SELECT coalesce(max(version), 0) FROM entitled.migrations WHERE breaking) AS last_breaking
FROM oldest

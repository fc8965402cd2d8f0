-- The one statement of an idle tick. $1 is the pause between bringing a store's licenses forward.
SELECT
    (SELECT min(lease_expires_at) FROM entitled.webhook_inbox WHERE status = 'processing') <= now() IS TRUE AS leases,
    (SELECT min(settle_at) FROM entitled.licenses) <= now() IS TRUE AS settles,
    (SELECT min(sweep_at) FROM entitled.licenses) <= now() IS TRUE AS sweeps,
    (SELECT min(review_at) FROM entitled.licenses) <= now() IS TRUE AS reviews,
    EXISTS (SELECT FROM entitled.stores
            WHERE (unmapped_licenses OR unmapped_subscriptions) AND brought_forward_at <= now() - $1
               OR forward_after IS NOT NULL) AS unmapped,
    (SELECT min(serial) FROM entitled.change_log WHERE cursor IS NULL) IS NOT NULL AS unpublished,
    (SELECT head FROM entitled.change_feed) AS head,
    current_setting('transaction_read_only')::boolean AS read_only,
    (SELECT coalesce(max(version), 0) FROM entitled.migrations WHERE breaking) AS last_breaking

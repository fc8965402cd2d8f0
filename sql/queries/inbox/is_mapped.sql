-- sql/README.md explains the planner hints in this file.
-- Returns whether a webhook can be taken to have reached the license that it is about. That is so if the id in the
-- webhook is a confirmed id of a license, or if the verdict of a license with that id has changed since the webhook
-- arrived. A verdict that changed up to `settle` before the webhook counts too, because a store may send two webhooks
-- for one change.
SELECT EXISTS (
    SELECT FROM entitled.webhook_inbox i, entitled.named_licenses(i.trusted_store_id, i.target_kind, i.target_id) n,
        LATERAL (SELECT * FROM entitled.licenses JOIN entitled.access ON license = id WHERE id = n.license OFFSET 0) l
    WHERE i.id = $event AND (l.changed_at > i.created_at - $settle OR CASE i.target_kind
        WHEN 'license' THEN l.license_id_confirmed
        ELSE l.subscription_id_confirmed AND l.subscription_id = i.target_id
    END)
)

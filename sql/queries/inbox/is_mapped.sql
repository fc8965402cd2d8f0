-- sql/README.md explains the planner hints in this file.
-- Returns whether a webhook named a confirmed id, or led to a changed verdict. A store may send two webhooks for one
-- change, so a verdict that changed shortly before the webhook arrived counts too.
SELECT EXISTS (
    SELECT FROM entitled.webhook_inbox i, entitled.named_licenses(i.trusted_store_id, i.target_kind, i.target_id) n,
        LATERAL (SELECT * FROM entitled.licenses JOIN entitled.access ON license = id WHERE id = n.license OFFSET 0) l
    WHERE i.id = $event AND (l.changed_at > i.created_at - $settle OR CASE i.target_kind
        WHEN 'license' THEN l.license_id_confirmed
        ELSE l.subscription_id_confirmed AND l.subscription_id = i.target_id
    END)
)

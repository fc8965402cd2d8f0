-- Whether a webhook has reached a confirmed id, or has changed a verdict. A store may send two webhooks for one change,
-- so a change shortly before it counts too.
SELECT EXISTS (
    SELECT FROM entitled.webhook_inbox i, entitled.named_licenses(i.trusted_store_id, i.target_kind, i.target_id) n,
        LATERAL (SELECT * FROM entitled.licenses JOIN entitled.access ON license = id WHERE id = n.license OFFSET 0) l
    WHERE i.id = $event AND (l.changed_at > i.created_at - $settle OR CASE i.target_kind
        WHEN 'license' THEN l.license_id_confirmed
        ELSE l.subscription_id_confirmed AND l.subscription_id = i.target_id
    END)
)

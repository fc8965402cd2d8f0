SELECT (SELECT count(*) FROM entitled.licenses WHERE store = $store) AS licenses,
    (SELECT count(*) FROM entitled.webhook_inbox WHERE trusted_store_id = $store) AS events,
    (SELECT count(*) FROM entitled.audit WHERE store = $store) AS audit_rows

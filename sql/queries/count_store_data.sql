SELECT (SELECT count(*) FROM entitled.licenses WHERE store = $1) AS licenses,
    (SELECT count(*) FROM entitled.webhook_inbox WHERE trusted_store_id = $1) AS events,
    (SELECT count(*) FROM entitled.audit WHERE store = $1) AS audit_rows

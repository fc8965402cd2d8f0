INSERT INTO entitled.audit (store, action, detail) VALUES ($store, $action, $detail)

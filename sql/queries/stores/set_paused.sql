WITH audited AS (
    INSERT INTO entitled.audit (store, action, detail)
    VALUES ($store, CASE WHEN $paused THEN 'paused' ELSE 'resumed' END, $note)
)
INSERT INTO entitled.stores AS s (store, paused_at) VALUES ($store, CASE WHEN $paused THEN now() END)
ON CONFLICT (store) DO UPDATE SET paused_at = CASE WHEN $paused THEN coalesce(s.paused_at, now()) END

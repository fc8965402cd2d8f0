WITH audited AS (
    INSERT INTO entitled.audit (store, action) VALUES ($1, CASE WHEN $2 THEN 'paused' ELSE 'resumed' END)
)
INSERT INTO entitled.stores AS s (store, paused_at) VALUES ($1, CASE WHEN $2 THEN now() END)
ON CONFLICT (store) DO UPDATE SET paused_at = CASE WHEN $2 THEN coalesce(s.paused_at, now()) END

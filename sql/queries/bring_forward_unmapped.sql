-- One page of a store's licenses after id $4. Returns the page's last id.
WITH page AS MATERIALIZED (
    SELECT id FROM entitled.licenses WHERE store = $1 AND id > $4 ORDER BY id LIMIT $5
), unknown AS MATERIALIZED (
    SELECT id FROM entitled.licenses
    WHERE id = ANY (ARRAY(SELECT id FROM page)) AND sweep_at > now() + $6
      AND ($2 AND license_id IS NULL OR $3 AND subscription_id IS NULL)
    FOR NO KEY UPDATE SKIP LOCKED
), brought AS (
    UPDATE entitled.licenses SET sweep_at = now() + $6, sweep_source = 'sweep', due_at = least(due_at, now() + $6)
    WHERE id = ANY (ARRAY(SELECT id FROM unknown))
)
SELECT max(id) FROM page

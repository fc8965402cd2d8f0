-- Webhooks may have passed the license by while the id was unknown, so gaining one makes it due.
WITH offered AS (
    SELECT o.id, o.subscription_id,
        CASE WHEN row_number() OVER (PARTITION BY o.license_id ORDER BY o.id) = 1
              AND NOT EXISTS (SELECT FROM entitled.licenses WHERE license_id = o.license_id AND store = $1)
            THEN o.license_id END AS license_id
    FROM unnest($2, $3, $4) AS o (id, license_id, subscription_id)
), learned AS (
    UPDATE entitled.licenses l
    SET license_id = coalesce(l.license_id, o.license_id),
        subscription_id = coalesce(l.subscription_id, o.subscription_id),
        outdated_at = clock_timestamp(), sweep_at = clock_timestamp(), sweep_source = 'sweep',
        due_at = least(l.due_at, clock_timestamp())
    FROM offered o
    WHERE l.id = o.id
      AND (l.license_id IS NULL AND o.license_id IS NOT NULL
        OR l.subscription_id IS NULL AND o.subscription_id IS NOT NULL)
    RETURNING l.id, l.license_id, l.subscription_id
)
INSERT INTO entitled.audit (store, license, action, detail)
SELECT $1, id, 'mapped', concat_ws(', ', 'license_id ' || license_id, 'subscription_id ' || subscription_id)
FROM learned

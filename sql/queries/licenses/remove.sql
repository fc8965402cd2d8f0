WITH removed AS (
    DELETE FROM entitled.licenses WHERE id = (SELECT entitled.lock_licenses(ARRAY[$license]))
    RETURNING id, store, account
)
INSERT INTO entitled.audit (store, license, action, detail)
SELECT store, id, 'removed', 'account ' || account FROM removed
RETURNING license

WITH removed AS (DELETE FROM entitled.licenses WHERE id = $license RETURNING id, store)
INSERT INTO entitled.audit (store, license, action) SELECT store, id, 'removed' FROM removed
RETURNING license

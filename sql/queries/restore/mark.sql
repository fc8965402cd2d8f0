-- Marks the database as restored from a backup. `home` normally contains the id of the transaction that last wrote this
-- row. 'restored' contains no such id, and `assume_restore` takes that mismatch as proof of a restore.
UPDATE entitled.change_feed SET home = 'restored'

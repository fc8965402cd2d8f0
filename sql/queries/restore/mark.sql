-- `assume_restore` takes a `home` that names no transaction as proof of a restore.
UPDATE entitled.change_feed SET home = 'restored'

-- Records a restore. This value of `home` names no transaction, which `assume_restore` takes as proof of a restore.
UPDATE entitled.change_feed SET home = 'restored'

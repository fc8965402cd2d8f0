SELECT entitled.erase_account($account)

SELECT * FROM entitled.accounts WHERE account = $account

SELECT * FROM entitled.states_of_accounts($accounts, $after, $limit)

SELECT entitled.merge_accounts($from, $into)

SELECT DISTINCT account FROM entitled.licenses WHERE lower(account) = ANY ($names) AND account IS NOT NULL LIMIT $limit

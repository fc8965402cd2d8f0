SELECT EXISTS (SELECT FROM entitled.stores WHERE store = $1)

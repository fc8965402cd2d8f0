SELECT EXISTS (SELECT FROM entitled.stores WHERE store = $store)

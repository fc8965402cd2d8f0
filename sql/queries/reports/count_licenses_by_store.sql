SELECT store, count(*) FROM entitled.licenses GROUP BY store

SELECT * FROM entitled.insert_events($1, $2, $3, $4, $5, $6)

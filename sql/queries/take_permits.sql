SELECT * FROM entitled.take_permits($1, $2, $3, $4, $5)

SELECT * FROM entitled.publish($limit)

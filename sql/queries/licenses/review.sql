SELECT * FROM entitled.review($limit, $low_water)

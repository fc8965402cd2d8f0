SELECT * FROM entitled.review(batch => $limit, low_water => $low_water, heal => $heal)

SELECT * FROM entitled.review($limit, $low_water, review_interval => $review_interval, sweep_interval => $sweep_interval)

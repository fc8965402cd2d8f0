SELECT * FROM entitled.store_faults($store, $licenses, $faults::jsonb, $review_interval)

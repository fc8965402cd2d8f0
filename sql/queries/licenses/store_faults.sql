SELECT * FROM entitled.store_faults($store, $licenses, $faults::jsonb, review_interval => $review_interval, backoff_base => $backoff_base)

SELECT entitled.learn_ids($license, $license_id, $subscription_id, $by_renewal)

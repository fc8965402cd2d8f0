SELECT * FROM entitled.learn_ids(
    of_store => $store, licenses => $licenses, license_ids => $license_ids, subscription_ids => $subscription_ids,
    by_renewals => $by_renewals
)

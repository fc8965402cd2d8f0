-- Returns the store's latest verdict, and the text of the latest reply from the store that is saved on any license. The
-- two may come from different checks, because a reply is also saved when it gives no verdict.
SELECT verdict.verified_at AS at, verdict.valid, verdict.store_status, (
    SELECT last_answer FROM entitled.access WHERE store = $store AND last_answer IS NOT NULL
    ORDER BY greatest(verified_at, failed_at) DESC NULLS LAST LIMIT 1
) AS reply
FROM (SELECT) one_row LEFT JOIN (
    SELECT verified_at, valid, store_status FROM entitled.access WHERE store = $store AND verified_at IS NOT NULL
    ORDER BY verified_at DESC LIMIT 1
) verdict ON true

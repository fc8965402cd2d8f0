-- $1 is the rest between passes. Events that come during a pass raise the flags again, for the next.
WITH rested AS MATERIALIZED (
    SELECT store FROM entitled.stores
    WHERE (unmapped_licenses OR unmapped_subscriptions) AND forward_after IS NULL AND brought_forward_at <= now() - $1
    FOR NO KEY UPDATE SKIP LOCKED
)
UPDATE entitled.stores
SET forward_after = 0, forward_licenses = unmapped_licenses, forward_subscriptions = unmapped_subscriptions,
    unmapped_licenses = false, unmapped_subscriptions = false, brought_forward_at = now()
WHERE store = ANY (ARRAY(SELECT store FROM rested))

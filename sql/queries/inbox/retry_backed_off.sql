-- Ends the backoff of one batch of inbox rows and licenses, so that they are tried again at once. Only stores whose
-- `retry_wanted_at` is set are covered. A license is included if its last check gave no verdict, or gave a bare denial
-- that may be the store's fault (`denial_doubted`). If its next check fails too, its backoff starts again from the
-- shortest pause. A license that is only waiting for the store to repeat a denial is left out.
WITH wanted AS MATERIALIZED (
    SELECT store, retry_wanted_at FROM entitled.stores WHERE retry_wanted_at IS NOT NULL
), licenses AS (
    UPDATE entitled.access SET check_wanted = true, retry_at = NULL, failing_since = NULL, denial_doubted = false
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.access
        WHERE (last_error IS NOT NULL AND retry_at IS NOT NULL OR valid IS NOT TRUE AND denial_doubted)
          AND store IN (SELECT store FROM wanted)
        ORDER BY license LIMIT $limit FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING license
), events AS (
    UPDATE entitled.webhook_inbox SET next_attempt_at = now()
    WHERE id = ANY (ARRAY(
        SELECT id FROM entitled.webhook_inbox
        WHERE status = 'pending' AND trusted_store_id = ANY (ARRAY(SELECT store FROM wanted))
          AND next_attempt_at > now()
        LIMIT $limit FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
), batch AS (
    SELECT greatest((SELECT count(*) FROM licenses), (SELECT count(*) FROM events)) AS size
), finished AS (
    UPDATE entitled.stores SET retry_wanted_at = NULL
    WHERE (SELECT size FROM batch) < $limit AND store = ANY (ARRAY(
        SELECT store FROM entitled.stores s JOIN wanted USING (store, retry_wanted_at)
        ORDER BY store FOR NO KEY UPDATE OF s
    ))
)
SELECT size FROM batch

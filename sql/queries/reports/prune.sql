-- Deletes one batch of old audit entries, and the expired rows of several small tables.
WITH audit AS (
    DELETE FROM entitled.audit
    WHERE id = ANY (ARRAY(SELECT id FROM entitled.audit ORDER BY id LIMIT $limit)) AND at < now() - $retention
    RETURNING 1
), activity AS (
    DELETE FROM entitled.hourly_activity WHERE hour < now() - interval '2 days'
), access AS (
    DELETE FROM entitled.hourly_access WHERE hour < now() - interval '2 days'
), nonces AS (
    DELETE FROM entitled.used_nonces WHERE until < now()
), activations AS (
    -- Delete an activation's token and approval URL once no activation is pending and the last activation call ended
    -- over a minute ago. An API request waits for at most a minute, so no request can still be waiting to read that
    -- URL.
    UPDATE entitled.activations SET token = NULL, approval = NULL
    WHERE license = ANY (ARRAY(
        SELECT license FROM entitled.activations kept
        WHERE (token IS NOT NULL OR approval IS NOT NULL) AND (
            SELECT activation_wanted_at IS NULL AND (activation_ended_at > now() - interval '1 minute') IS NOT TRUE
            FROM entitled.access WHERE license = kept.license
        )
        LIMIT $limit FOR UPDATE SKIP LOCKED
    ))
), rejections AS (
    DELETE FROM entitled.rejections WHERE last_at < now() - interval '7 days'
)
SELECT count(*) FROM audit

-- Returns a row if this caller is to make the call. One that had not ended when the caller's check was asked for
-- stands for both. One that succeeded is not repeated until the license has been valid, which shows that it took.
-- A redirect for approval is not kept, so each caller asks for its own.
INSERT INTO entitled.activations AS last (license, identity, began_at, ended_at)
SELECT license, $identity, now(), now() + $lease FROM entitled.access WHERE license = $license FOR KEY SHARE
ON CONFLICT (license) DO UPDATE
SET identity = excluded.identity, began_at = excluded.began_at, ended_at = excluded.ended_at, result = NULL
WHERE last.identity <> excluded.identity OR last.result ->> 'outcome' = 'oauth_required' OR last.ended_at < $since AND (
    last.result ->> 'outcome' IS DISTINCT FROM 'activated' OR (
        SELECT valid AND verified_at > last.ended_at OR denied_since > last.ended_at AND last_valid_entitlements IS NOT NULL
        FROM entitled.access WHERE license = last.license
    )
)
RETURNING license

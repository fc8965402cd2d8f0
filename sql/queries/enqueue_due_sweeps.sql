WITH due AS MATERIALIZED (
    SELECT id FROM entitled.licenses WHERE sweep_at <= statement_timestamp()
    ORDER BY sweep_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), taken AS (
    UPDATE entitled.licenses SET sweep_at = NULL
    WHERE id = ANY (ARRAY(SELECT id FROM due))
    RETURNING id, store, sweep_source
), queued AS (
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, background, target_kind, target_id)
    SELECT store, sweep_source, sweep_source, true, 'own', id FROM taken ORDER BY id
    -- An open row may be satisfied already, and would then swallow this sweep: it starts afresh.
    ON CONFLICT (target_id) WHERE background AND outcome IS NULL DO UPDATE
    SET created_at = excluded.created_at, next_attempt_at = excluded.next_attempt_at, attempts = 0,
        status = 'pending', lease_token = NULL, lease_expires_at = NULL
)
SELECT store, count(*) FROM taken GROUP BY store

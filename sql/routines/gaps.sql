-- Returns the start of the present gap, or NULL if there is none. A gap is a time of more than three minutes in which
-- no instance ran, or no instance could write to Postgres. Each instance updates its `seen_at` every minute. So a quick
-- restart causes no gap, and there is no gap as long as any one instance can still update its `seen_at`.
CREATE OR REPLACE FUNCTION entitled.gap_began_at() RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT max(seen_at) FROM entitled.instances HAVING max(seen_at) < now() - interval '3 minutes'
$$;

-- Gives each valid license the grace that it had left when the present gap began. In the same transaction, the caller
-- must write its own row in `instances`, which ends the gap.
--
-- The function covers all stores, even those that the calling instance is not configured for. That is needed because
-- every instance runs `review` on the licenses of all stores. If only its own stores got their grace back, the first
-- instance to start would report that grace has run out at the other stores.
CREATE OR REPLACE FUNCTION entitled.excuse_gap() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = on SET enable_hashjoin = on
AS $$
DECLARE
    began_at timestamptz;
BEGIN
    IF entitled.gap_began_at() IS NULL THEN
        RETURN true;
    END IF;
    -- If several instances start together, the first to get this lock gives the grace back. The other instances wait
    -- for the lock, and then find that the gap has ended.
    PERFORM FROM entitled.change_feed FOR NO KEY UPDATE;
    began_at := entitled.gap_began_at();

    WITH owed AS MATERIALIZED (
        SELECT license, greatest('0', began_at - due_at)
            -- Repeated gaps must not put off the end of grace for ever. So if the license has already had grace given
            -- back since its last verdict, this gap's length counts as used grace, but at most a 24th of `grace`.
            + CASE WHEN excused_until > verified_at THEN least(grace / 24, now() - began_at) ELSE '0' END AS grace_used
        FROM entitled.access
        WHERE began_at IS NOT NULL AND valid AND (due_at < now() OR license IN (
            -- Also include the licenses that are named by a webhook whose `recorded_on_licenses` is still false. These
            -- licenses may not be due yet, but recording the webhook will make them due from the time of its arrival,
            -- which was before the gap.
            SELECT n.license
            FROM entitled.webhook_inbox, entitled.named_licenses(trusted_store_id, target_kind, target_id) n
            WHERE NOT recorded_on_licenses
        ))
        -- Give no grace back to a license that the feed already shows as `grace_expired`. The gap is counted from an
        -- instance's last `seen_at`. That instance may have run a little longer, and logged the end of the license's
        -- grace after the gap began.
        AND NOT EXISTS (
            SELECT FROM entitled.announced n WHERE n.license = access.license AND state ->> 'reason' = 'grace_expired'
        )
        ORDER BY license FOR NO KEY UPDATE
    )
    UPDATE entitled.access a SET excused_until = now() - grace_used
    FROM owed WHERE a.license = owed.license AND grace_used < grace;
    RETURN true;
END
$$;

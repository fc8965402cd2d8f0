-- Returns the start of the present gap, or NULL if there is none. A gap is a time in which no instance ran, or no
-- instance could write to Postgres. Instances report every minute, so a quick restart is no gap, and neither is the
-- start of an instance while another runs.
CREATE OR REPLACE FUNCTION entitled.gap_began_at() RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT max(seen_at) FROM entitled.instances HAVING max(seen_at) < now() - interval '3 minutes'
$$;

-- Gives each valid license the grace that it had left when the present gap began. The caller must record its instance
-- in the same transaction, which ends the gap.
--
-- The function covers every store. The first instance of a fleet also reviews licenses of stores that only later
-- instances serve, and would otherwise end their grace.
CREATE OR REPLACE FUNCTION entitled.excuse_gap() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = on SET enable_hashjoin = on
AS $$
DECLARE
    began_at timestamptz;
BEGIN
    IF entitled.gap_began_at() IS NULL THEN
        RETURN true;
    END IF;
    -- If instances start together, the first excuses the gap. The other instances wait for this lock, and then find no
    -- gap.
    PERFORM FROM entitled.change_feed FOR NO KEY UPDATE;
    began_at := entitled.gap_began_at();

    WITH owed AS MATERIALIZED (
        SELECT license, greatest('0', began_at - due_at)
            -- Each further gap before a verdict costs some grace, or restarts could put off the end of grace for ever.
            + CASE WHEN excused_until > verified_at THEN least(grace / 24, now() - began_at) ELSE '0' END AS grace_used
        FROM entitled.access
        WHERE began_at IS NOT NULL AND valid AND (due_at < now() OR license IN (
            -- Include the licenses of webhooks that are not yet recorded on them. Recording such a webhook will make
            -- its licenses due from before the gap.
            SELECT n.license
            FROM entitled.webhook_inbox, entitled.named_licenses(trusted_store_id, target_kind, target_id) n
            WHERE NOT recorded_on_licenses
        ))
        -- Give no grace back to a license that the feed already shows as `grace_expired`. An instance may have logged
        -- that change after the instance's last report.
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

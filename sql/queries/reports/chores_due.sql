-- Returns which chores have work to do. This is the only statement of an idle poll. The lookups start at `low_water`,
-- because an old open transaction leaves the start of each index full of dead rows.
WITH oldest AS MATERIALIZED (
    SELECT
        (SELECT min(lease_expires_at) FROM entitled.webhook_inbox
         WHERE status = 'processing' AND lease_expires_at BETWEEN $low_water AND now()) AS lease,
        (SELECT min(created_at) FROM entitled.webhook_inbox
         WHERE NOT recorded_on_licenses AND created_at BETWEEN $low_water AND now() - $recording_delay) AS webhook,
        (SELECT min(review_at) FROM entitled.access WHERE review_at BETWEEN $low_water AND now()) AS review
)
SELECT now(), lease IS NOT NULL AS leases, webhook IS NOT NULL AS webhooks, review IS NOT NULL AS reviews,
    EXISTS (SELECT FROM entitled.unmapped_events WHERE due_at <= now() OR NOT recorded_on_licenses) AS unmapped,
    EXISTS (SELECT FROM entitled.stores WHERE retry_wanted_at IS NOT NULL) AS retries,
    EXISTS (SELECT FROM entitled.outgrown_tables()) AS outgrown,
    EXISTS (SELECT FROM entitled.periods WHERE lost_at > now() - interval '10 seconds') AS new_losses,
    entitled.gap_began_at() IS NOT NULL AS gap,
    least(lease, webhook, review, now()) - interval '15 seconds' AS low_water,
    (SELECT min(serial) FROM entitled.change_log WHERE cursor IS NULL) IS NOT NULL AS unpublished,
    (SELECT head FROM entitled.change_feed) AS head,
    -- Taking a row lock counts as a write. This statement therefore fails on a read-only server, and its commit waits
    -- for any synchronous standby, so a poll notices both.
    (SELECT true FROM entitled.change_feed WHERE current_setting('synchronous_standby_names') <> '' FOR KEY SHARE)
        AS replicated,
    (SELECT coalesce(max(version), 0) FROM entitled.migrations WHERE breaking) AS last_breaking
FROM oldest

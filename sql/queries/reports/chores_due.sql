-- Returns flags that say which database jobs (chores) have work to do. Jobs that run at a fixed interval, such as
-- pruning, have no flag. When there is no work, most polls run only this statement.
--
-- The index lookups start at the time `low_water`, which the previous poll returned. While an old transaction is open,
-- vacuum cannot remove dead rows, and a lookup from the start of an index would have to step over them all.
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
    -- If a synchronous standby is configured, take a row lock, which counts as a write. The statement then fails if the
    -- server is read-only, and its commit waits if the standby is unreachable. So the poll notices either fault, even
    -- when there is nothing else to write.
    (SELECT true FROM entitled.change_feed WHERE current_setting('synchronous_standby_names') <> '' FOR KEY SHARE)
        AS replicated,
    (SELECT coalesce(max(version), 0) FROM entitled.migrations WHERE breaking) AS last_breaking
FROM oldest

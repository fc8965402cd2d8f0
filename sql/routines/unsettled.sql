-- What `license_states` says of every license that may be stale, overridden or long expired, worked out for all at once.
-- Any other is plainly valid, denied or unverified. It follows at most 20,000 unfinished events to their licenses.
CREATE OR REPLACE VIEW entitled.unsettled AS
WITH events AS MATERIALIZED (
    SELECT o.license, min(i.created_at) AS at
    FROM (SELECT trusted_store_id, target_kind, target_id, created_at FROM entitled.webhook_inbox
          WHERE processed_at IS NULL AND target_kind IN ('license', 'subscription') LIMIT 20000) i,
        LATERAL (SELECT * FROM entitled.owed_by(i.trusted_store_id, i.target_kind, i.target_id, i.created_at) OFFSET 0) o
    GROUP BY o.license
), suspects AS (
    SELECT a.license, store, valid, grace, override_until, last_error, next_check_at, lost_at, verified_at, expires_at, events.at AS event_at
    FROM entitled.access a LEFT JOIN events USING (license)
    WHERE unsettled OR review_at <= statement_timestamp()
    UNION ALL
    SELECT a.license, store, valid, grace, override_until, last_error, next_check_at, lost_at, verified_at, expires_at, events.at
    FROM events, LATERAL (SELECT * FROM entitled.access WHERE license = events.license OFFSET 0) a
    WHERE NOT (unsettled OR review_at <= statement_timestamp())
)
SELECT a.license, a.store, a.valid, a.last_error, is_.stale,
    entitled.reason(a.valid, due.at, a.grace, a.override_until, is_.stale) AS reason,
    due.at + a.grace AS grace_ends_at, a.override_until, a.lost_at,
    (a.valid AND a.verified_at - a.expires_at > interval '30 days') IS TRUE AS long_expired
FROM suspects a
CROSS JOIN LATERAL (SELECT least(a.next_check_at, a.event_at) AS at) due
CROSS JOIN LATERAL (SELECT entitled.is_stale(due.at, a.grace, a.last_error) AS stale) is_;

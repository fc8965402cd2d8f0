-- Counts the licenses that may need attention, in groups of licenses that have the same state. A license is included if
-- it is not valid, is stale, has an override, or expired over 30 days before its verdict. It is also included if the
-- store refused the domain or installation id from the settings.
--
-- `license_counts.sql` computes its figures from these few groups. That costs less than testing every license once for
-- each figure, and lets Postgres use several cores. Intervals are written in hours, because an interval in days would
-- need a time zone lookup for each row.
kinds AS MATERIALIZED (
    SELECT store, entitled.reason(valid, due_at, grace, override_until, stale) AS reason, stale, valid,
        key_state = 'known' AS is_known,
        CASE WHEN key_state = 'known' THEN last_error END AS last_error,
        last_valid_entitlements IS NOT NULL AS once_valid,
        due_at + grace < now() + interval '24 hours' AS ending,
        valid AND expires_at < verified_at - interval '720 hours' AS long_expired,
        CASE WHEN valid AND settings_refused THEN CASE
            WHEN client_domain <> $settings::jsonb -> store ->> 'client_domain'
                THEN format('client_domain "%s"', client_domain)
            WHEN installation_id <> $settings::jsonb -> store ->> 'installation_id'
                THEN format('installation_id "%s"', installation_id)
        END END AS old_setting,
        valid IS NULL AND key_state = 'pasted' AND due_at < now() - interval '1 hour' AS unanswered_key,
        NOT valid AND activation ->> 'outcome' = 'unclear' AND activation_wanted_at IS NULL AS unclear_activation,
        count(*), min(due_at + grace) AS grace_ends_at
    FROM entitled.access, LATERAL (SELECT entitled.is_stale(due_at, grace, last_error) AS stale) is_
    WHERE valid IS NOT TRUE OR last_error IS NOT NULL OR override_until IS NOT NULL OR settings_refused
       OR due_at <= statement_timestamp() AND stale OR expires_at < verified_at - interval '720 hours'
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12
),

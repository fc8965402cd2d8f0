-- sql/README.md explains the planner hints in this file.
-- Returns the status of each store. The statement examines unfinished work and the licenses that are not plainly valid,
-- and only counts the plainly valid licenses. The examined licenses are first grouped into a few `kinds`, which costs
-- less than a filter for each figure and lets Postgres use several cores.
-- Intervals are written in hours, because an interval in days would need a time zone lookup for each row.
WITH names AS (
    SELECT store FROM entitled.stores UNION SELECT jsonb_object_keys($settings::jsonb)
), served AS (
    SELECT store, max(seen_at) AS served_at FROM entitled.instances, unnest(stores) AS store
    -- A stopped instance still counts, because it may be restarting. It does not count for a store that has been taken
    -- out of the settings.
    WHERE NOT stopped OR $settings::jsonb ? store GROUP BY 1
), unfinished AS MATERIALIZED (
    -- `|| ''` keeps the grouping from choosing an index over all of history.
    SELECT trusted_store_id || '' AS store, status = 'failed' AS failed, background, count(*),
        min(created_at) AS oldest, min(next_attempt_at) AS oldest_due
    FROM entitled.webhook_inbox WHERE processed_at IS NULL
    GROUP BY 1, 2, 3
), work AS (
    SELECT store, sum(count) FILTER (WHERE NOT failed) AS backlog, sum(count) FILTER (WHERE failed) AS failed,
        sum(count) FILTER (WHERE NOT failed AND background) AS background_backlog,
        min(oldest) FILTER (WHERE NOT failed AND NOT background) AS oldest,
        min(oldest_due) FILTER (WHERE NOT failed AND NOT background) AS oldest_due
    FROM unfinished GROUP BY 1
), unresolved AS (
    SELECT trusted_store_id AS store, count(*) AS failed_unresolved FROM entitled.webhook_inbox
    WHERE status = 'failed' AND NOT entitled.is_answered(trusted_store_id, target_kind, target_id, created_at)
    GROUP BY 1
), kinds AS MATERIALIZED (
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
), missed AS (
    -- Counts the changes that a check found without a webhook. A change is left out if it may have happened before the
    -- store's latest webhook or within ten minutes after, because webhooks were still arriving then.
    SELECT store, count(*) AS webhooks_missed FROM entitled.access JOIN entitled.stores s USING (store)
    WHERE missed_since IS NOT NULL AND (missed_since < s.last_webhook_at + interval '10 minutes') IS NOT TRUE GROUP BY 1
), states AS (
    SELECT store, sum(count) FILTER (WHERE stale) AS stale,
        sum(count) FILTER (WHERE stale AND is_known) AS stale_known,
        sum(count) FILTER (WHERE stale AND (valid OR last_error IS NOT NULL)) AS overdue,
        sum(count) FILTER (WHERE reason <> 'valid') AS not_valid,
        sum(count) FILTER (WHERE reason = 'grace') AS grace,
        sum(count) FILTER (WHERE reason = 'grace' AND ending) AS grace_ending,
        min(grace_ends_at) FILTER (WHERE reason = 'grace') AS access_until,
        sum(count) FILTER (WHERE reason = 'grace_expired') AS grace_expired,
        sum(count) FILTER (WHERE reason = 'denied') AS denied,
        sum(count) FILTER (WHERE reason = 'unverified') AS unverified,
        sum(count) FILTER (WHERE reason = 'override') AS overridden,
        sum(count) FILTER (WHERE valid IS NOT TRUE AND NOT once_valid) AS never_valid,
        sum(count) FILTER (WHERE unanswered_key) AS unanswered_keys,
        sum(count) FILTER (WHERE unclear_activation) AS unclear_activations,
        sum(count) FILTER (WHERE long_expired) AS long_expired,
        sum(count) FILTER (WHERE old_setting IS NOT NULL) AS identity_refused, min(old_setting) AS old_setting,
        bool_or(valid AND last_error IS NOT NULL) AS fails_a_valid_license,
        (array_agg(last_error ORDER BY count DESC) FILTER (WHERE last_error IS NOT NULL))[1] AS commonest_error
    FROM kinds GROUP BY 1
), without_ids AS (
    SELECT store, count(*) AS unreachable FROM entitled.licenses
    WHERE license_id IS NULL AND subscription_id IS NULL GROUP BY 1
), rounds AS (
    -- The latest round also counts licenses that lack only one kind of id, which a monitor's role cannot see.
    SELECT store, max(calls) AS round_calls FROM (
        SELECT store, unreachable FROM without_ids
        UNION ALL
        SELECT store, round_calls FROM entitled.unmapped_events WHERE round_began_at > now() - $sweep_interval
    ) sizes (store, calls)
    WHERE calls > 0 GROUP BY 1
), registered AS (
    SELECT store, sum(count) AS registered, min(grace_ends_at) AS first_grace_ends_at,
        jsonb_object_agg(product, count) FILTER (WHERE product IS NOT NULL) AS products
    FROM (SELECT store, CASE WHEN valid THEN product END AS product, count(*),
        min(due_at) FILTER (WHERE valid AND override_until IS NULL
            AND due_at > statement_timestamp() - interval '5 minutes') + min(grace) AS grace_ends_at
        FROM entitled.access GROUP BY 1, 2) by_product GROUP BY 1
)
SELECT store, $settings::jsonb ? store AS configured, served.served_at,
    -- Instances report every minute, so three minutes of silence mean that no instance serves the store.
    (served.served_at > now() - interval '3 minutes') IS TRUE AS served,
    coalesce(products, '{}') AS products,
    CASE WHEN s.throttled OR entitled.allowed_rate(s, ceiling) < ceiling
        THEN entitled.allowed_rate(s, ceiling) END AS throttled_to,
    -- A wait that a store has asked for is not reported as an outage, unless the wait lasts longer than `down_alert`.
    CASE WHEN NOT s.throttled OR s.down_since < now() - $down_alert THEN s.down_since END AS down_since,
    s.paused_at, s.probe_at, CASE WHEN s.down_since IS NULL THEN commonest_error ELSE s.last_fault END AS last_error,
    (s.denials_unconfirmed AND fails_a_valid_license) IS TRUE AS denials_unconfirmed,
    CASE WHEN s.distrusted_until > now() THEN s.distrusted_until END AS distrusted_until,
    s.last_webhook_at, s.last_verdict_at,
    registered IS NOT NULL AS has_licenses, coalesce(unreachable, 0) AS unreachable_by_webhook,
    coalesce(unanswered_keys, 0)::bigint AS unanswered_keys,
    coalesce(unclear_activations, 0)::bigint AS unclear_activations, rounds.round_calls,
    ceil(extract(epoch FROM rest.length))::bigint AS round_rest_seconds,
    ceil(extract(epoch FROM least($sweep_interval, rest.length + $settle))
        + coalesce(rounds.round_calls / entitled.allowed_rate(s, ceiling), 0))::bigint AS round_delay_seconds,
    jsonb_build_object(
        'valid', coalesce(registered, 0) - coalesce(not_valid, 0), 'grace', coalesce(grace, 0),
        'grace_expired', coalesce(grace_expired, 0), 'override', coalesce(overridden, 0),
        'denied', coalesce(denied, 0), 'unverified', coalesce(unverified, 0)
    ) AS licenses,
    (registered = never_valid) IS TRUE AS never_valid, access_until, first_grace_ends_at,
    losses.alarm, losses.since, losses.count, losses.licenses AS lost_licenses, losses.store_status,
    coalesce(long_expired, 0)::bigint AS long_expired,
    coalesce(by_override.count, 0) AS losses_overridden, by_override.first_ends_at AS losses_overridden_until,
    coalesce(by_override.ending, 0) AS overrides_ending,
    coalesce(by_override.ending_unattended, 0) AS unattended_overrides_ending,
    coalesce(identity_refused, 0)::bigint AS identity_refused, old_setting,
    coalesce(webhooks_missed, 0) AS webhooks_missed,
    coalesce(backlog, 0)::bigint AS backlog, coalesce(background_backlog, 0)::bigint AS background_backlog,
    greatest(0, extract(epoch FROM now() - oldest))::bigint AS backlog_age_seconds,
    greatest(0, extract(epoch FROM now() - oldest_due))::bigint AS overdue_seconds,
    coalesce(failed, 0)::bigint AS failed, coalesce(failed_unresolved, 0) AS failed_unresolved,
    coalesce(stale, 0)::bigint AS stale, coalesce(stale_known, 0)::bigint AS stale_known,
    coalesce(overdue, 0)::bigint AS overdue,
    coalesce(grace_ending, 0)::bigint AS grace_ending, coalesce(grace_expired, 0)::bigint AS grace_expired,
    false AS undercounted
FROM names CROSS JOIN LATERAL (SELECT ($settings::jsonb -> store ->> 'calls_per_second')::float8) setting (ceiling)
LEFT JOIN entitled.stores s USING (store)
LEFT JOIN served USING (store)
LEFT JOIN work USING (store)
LEFT JOIN unresolved USING (store)
LEFT JOIN states USING (store)
LEFT JOIN missed USING (store)
LEFT JOIN registered USING (store)
LEFT JOIN without_ids USING (store)
LEFT JOIN rounds USING (store)
CROSS JOIN LATERAL (SELECT entitled.rest_after_round(rounds.round_calls, $sweep_interval)) rest (length)
LEFT JOIN entitled.losses($loss_share) losses USING (store)
LEFT JOIN entitled.overridden_customers() by_override USING (store)
ORDER BY store

-- This is the last part of the status statement. It joins the results of the other files in this directory into one row
-- for each store.
SELECT store, $settings::jsonb ? store AS configured, served.served_at,
    -- Each running instance updates its row in `instances` every minute. If no instance that is configured for this
    -- store has done so for three minutes, nothing is handling the store.
    (served.served_at > now() - interval '3 minutes') IS TRUE AS served,
    coalesce(products, '{}') AS products,
    CASE WHEN s.throttled OR entitled.allowed_rate(s, ceiling) < ceiling
        THEN entitled.allowed_rate(s, ceiling) END AS throttled_to,
    -- `throttled` means that calls have stopped only because the store asked for fewer calls. That is reported as an
    -- outage only once it has lasted longer than `down_alert`.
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

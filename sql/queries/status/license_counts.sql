-- Adds up the groups from `license_kinds.sql` into counts for each store (`states`). Those groups leave out valid
-- licenses that need no attention, so the second step, `registered`, counts all of a store's licenses.
states AS (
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
        (array_agg(last_error ORDER BY same_error DESC) FILTER (WHERE last_error IS NOT NULL))[1] AS commonest_error
    FROM (SELECT *, sum(count) OVER (PARTITION BY store, last_error) AS same_error FROM kinds) kinds
    GROUP BY 1
), registered AS (
    SELECT store, sum(count) AS registered, min(grace_ends_at) AS first_grace_ends_at,
        jsonb_object_agg(product, count) FILTER (WHERE product IS NOT NULL) AS products
    FROM (SELECT store, CASE WHEN valid THEN product END AS product, count(*),
        min(due_at) FILTER (WHERE valid AND override_until IS NULL
            AND due_at > statement_timestamp() - interval '5 minutes') + min(grace) AS grace_ends_at
        FROM entitled.access GROUP BY 1, 2) by_product GROUP BY 1
),

-- Records the written licenses in the audit trail and the feed, and counts them.
overridden AS (
    SELECT id, store, override_until FROM created_access WHERE override_until IS NOT NULL
    UNION ALL
    SELECT id, store, override_until FROM updated_access WHERE override_until IS NOT NULL
), audited AS (
    INSERT INTO entitled.audit (store, license, action, detail)
    SELECT store, id, 'registered', NULL FROM created_access WHERE is_audited
    UNION ALL
    SELECT store, id, 'updated', detail FROM updated_access WHERE detail <> ''
    UNION ALL
    SELECT store, id, 'updated', 'an import has given its license_id to another key' FROM released
    UNION ALL
    SELECT store, id, 'override', format('until %s: import', date_trunc('second', override_until)) FROM overridden
), news AS (
    SELECT array_agg(id) AS ids, array_agg(cause) AS causes FROM (
        SELECT id, 'override' AS cause FROM overridden
        UNION ALL
        SELECT id, 'account_changed' FROM updated_access WHERE detail <> '' AND override_until IS NULL
    ) all_news
), written AS (
    -- The caller never reads `linked` and `announced`. The two columns exist to call `link_subscriptions` and
    -- `announce`. They are part of `written` because Postgres does not run a SELECT in a WITH that nothing reads.
    SELECT (SELECT min(id) FROM created) AS created_id,
        (SELECT count(*) FROM created) AS created, (SELECT count(*) FROM updated) AS updated,
        (SELECT count(*) FROM changed) > (SELECT count(*) FROM created_access) + (SELECT count(*) FROM updated_access)
            AS raced,
        (SELECT entitled.link_subscriptions(array_agg(id), array_agg(named_subscription))::text
         FROM updated WHERE named_subscription IS NOT NULL AND new_ids) AS linked,
        (SELECT count(*) FROM news, entitled.announce(ids, causes)) AS announced
)

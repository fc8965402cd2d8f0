-- One batch of the audit trail, and the tallies of traffic.
WITH audit AS (
    DELETE FROM entitled.audit
    WHERE id = ANY (ARRAY(SELECT id FROM entitled.audit ORDER BY id LIMIT $limit)) AND at < now() - $retention
    RETURNING 1
), activity AS (
    DELETE FROM entitled.hourly_activity WHERE hour < now() - interval '2 days'
), rejections AS (
    DELETE FROM entitled.rejections WHERE last_at < now() - interval '7 days'
)
SELECT count(*) FROM audit

-- One batch of the audit trail, and the small tables whose rows expire.
WITH audit AS (
    DELETE FROM entitled.audit
    WHERE id = ANY (ARRAY(SELECT id FROM entitled.audit ORDER BY id LIMIT $limit)) AND at < now() - $retention
    RETURNING 1
), activity AS (
    DELETE FROM entitled.hourly_activity WHERE hour < now() - interval '2 days'
), access AS (
    DELETE FROM entitled.hourly_access WHERE hour < now() - interval '2 days'
), marks AS (
    DELETE FROM entitled.marks WHERE until < now()
), rejections AS (
    DELETE FROM entitled.rejections WHERE last_at < now() - interval '7 days'
)
SELECT count(*) FROM audit

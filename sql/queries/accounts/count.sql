-- A license without an account counts as a customer of its own.
WITH locked_out AS (
    SELECT license FROM entitled.access WHERE (NOT valid OR valid IS NULL) AND (override_until > statement_timestamp()) IS NOT TRUE
    UNION ALL
    SELECT license FROM entitled.unsettled WHERE reason = 'grace_expired'
), customers AS (
    SELECT bool_or(license IS NULL) AS entitled FROM entitled.licenses LEFT JOIN locked_out ON license = id
    GROUP BY account, CASE WHEN account IS NULL THEN id END
)
SELECT count(*), count(*) FILTER (WHERE entitled) AS entitled FROM customers

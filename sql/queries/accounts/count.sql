-- Counts all customers, and the customers who have access. A license without an account counts as a customer of its
-- own.
WITH locked_out AS (
    SELECT license FROM entitled.access
    WHERE entitled.reason(valid, due_at, grace, override_until, false) NOT IN ('valid', 'override')
), customers AS (
    SELECT bool_or(license IS NULL) AS entitled FROM entitled.licenses LEFT JOIN locked_out ON license = id
    GROUP BY account, CASE WHEN account IS NULL THEN id END
)
SELECT count(*), count(*) FILTER (WHERE entitled) AS entitled FROM customers

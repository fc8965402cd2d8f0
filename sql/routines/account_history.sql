CREATE OR REPLACE VIEW entitled.account_history AS
SELECT customer AS account, began_at, ended_at,
    -- Entitlements that are too large to keep are stored as nulls.
    CASE WHEN entitlements @> '[null]' THEN '[]' ELSE entitlements END AS entitlements,
    ARRAY(SELECT DISTINCT product FROM unnest(products) product WHERE product IS NOT NULL ORDER BY 1) AS products,
    cause
FROM entitled.periods
WHERE customer NOT LIKE ' %';

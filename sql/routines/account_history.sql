CREATE OR REPLACE VIEW entitled.account_history AS
SELECT customer AS account, began_at, ended_at,
    -- If a period's entitlements were too large to keep, `periods` holds a list of JSON nulls in their place. Show an
    -- empty list then.
    CASE WHEN entitlements @> '[null]' THEN '[]' ELSE entitlements END AS entitlements,
    ARRAY(SELECT DISTINCT product FROM unnest(products) product WHERE product IS NOT NULL ORDER BY 1) AS products,
    cause
FROM entitled.periods
WHERE customer NOT LIKE ' %';

-- Returns one page of the accounts whose name contains every pattern, and the number of such accounts, up to `most`.
-- The newest licenses are scanned, which finds any part of a name. Older licenses are found through the index on the
-- words of their account. `lower` knows only ASCII under the C locale, so `translate` handles other letters.
WITH candidates AS (
    (SELECT account FROM entitled.licenses ORDER BY id DESC LIMIT CASE WHEN $words <> '' THEN $newest END)
    UNION ALL
    (SELECT account FROM entitled.licenses
     WHERE account IS NOT NULL
       AND array_to_tsvector(array_remove(regexp_split_to_array(lower(account), '[^a-z0-9]+'), ''))
           @@ (SELECT nullif($words, '')::tsquery)
     OFFSET 0)
), matching AS MATERIALIZED (
    -- Unlike DISTINCT, a recursive union yields each new name at once, so the reading stops at the limit.
    WITH RECURSIVE accounts AS (
        SELECT account FROM candidates
        WHERE CASE $capitals WHEN '' THEN lower(account) ELSE translate(lower(account), $capitals, $smalls) END
            LIKE ALL ($patterns)
        UNION
        SELECT account FROM accounts WHERE false
    )
    SELECT account FROM accounts LIMIT $most
)
SELECT account, (SELECT count(*) FROM matching) AS total,
    (SELECT bool_or(entitled) FROM entitled.license_states s WHERE s.account = page.account) AS entitled
FROM (SELECT account FROM matching ORDER BY account OFFSET $before LIMIT $limit) page
ORDER BY account

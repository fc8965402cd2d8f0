-- Returns one page of the accounts whose name matches every LIKE pattern in `patterns`. Each row also has the number of
-- matching accounts, counted up to `most`.
--
-- Names come from two sources. The newest licenses are all read, so a pattern can match any part of their account's
-- name. Older licenses are found only through the index on the words in account names. If `words` is empty, all
-- licenses are read.
--
-- Under the C locale, `lower` changes only ASCII letters, so `translate` converts the other capital letters.
WITH candidates AS (
    (SELECT account FROM entitled.licenses ORDER BY id DESC LIMIT CASE WHEN $words <> '' THEN $newest END)
    UNION ALL
    (SELECT account FROM entitled.licenses
     WHERE account IS NOT NULL
       AND array_to_tsvector(array_remove(regexp_split_to_array(lower(account), '[^a-z0-9]+'), ''))
           @@ (SELECT nullif($words, '')::tsquery)
     OFFSET 0)
), matching AS MATERIALIZED (
    -- The recursive UNION is used only to remove duplicates. Unlike DISTINCT, it returns each new name as soon as the
    -- name is found, so Postgres can stop reading licenses when the LIMIT is reached.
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

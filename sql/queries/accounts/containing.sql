-- The newest licenses are read whole. That finds any part of a name among them, and soon ends the search for a common one.
-- The others are found by their words. `lower` knows only ASCII under the C locale, so `translate` does the rest.
WITH newest AS MATERIALIZED (
    SELECT account FROM (SELECT account FROM entitled.licenses ORDER BY id DESC LIMIT CASE WHEN $words <> '' THEN $newest END) l
    WHERE strpos(CASE $capitals WHEN '' THEN lower(account) ELSE translate(lower(account), $capitals, $smalls) END, $part) > 0 LIMIT 10 * $limit
), older AS MATERIALIZED (
    SELECT account FROM (
        SELECT account FROM entitled.licenses
        WHERE (SELECT count(DISTINCT account) FROM newest) < $limit AND account IS NOT NULL
          AND array_to_tsvector(array_remove(regexp_split_to_array(lower(account), '[^a-z0-9]+'), '')) @@ (SELECT nullif($words, '')::tsquery)
        OFFSET 0
    ) l
    WHERE strpos(translate(lower(account), $capitals, $smalls), $part) > 0 LIMIT 10 * $limit
)
SELECT account FROM newest UNION SELECT account FROM older ORDER BY 1 LIMIT $limit

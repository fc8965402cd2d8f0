-- `lower` knows only ASCII under the C locale.
SELECT DISTINCT account FROM entitled.licenses
WHERE account IS NOT NULL AND length(account) = length($small) AND translate(account, $capitals, $small) = $small
ORDER BY account LIMIT $limit

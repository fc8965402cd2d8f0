-- Ends a registration statement that only counts what would change. The statement writes nothing and locks no license.
SELECT *, (SELECT count(*) - count(id) FROM planned) AS created, (SELECT count(id) FROM changed) AS updated,
    false AS raced, NULL::timestamptz AS check_requested_at
FROM summary

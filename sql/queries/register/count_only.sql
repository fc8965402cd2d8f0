-- This is the last part of the registration statement in a dry run. It counts the licenses that would be created or
-- updated. The statement writes nothing and locks no license.
SELECT *, (SELECT count(*) - count(id) FROM planned) AS created, (SELECT count(id) FROM changed) AS updated,
    false AS raced, NULL::timestamptz AS check_requested_at
FROM summary

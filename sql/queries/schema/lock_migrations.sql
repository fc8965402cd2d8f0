-- Takes the advisory lock that lets only one process migrate at a time. The number spells "entitled" in ASCII. The lock
-- ends with the transaction, so a pooler cannot strand it.
SELECT pg_advisory_xact_lock(x'656e7469746c6564'::bigint)::text

-- Takes the advisory lock that lets only one process migrate at a time. The number spells "entitled" in ASCII. The lock
-- is released when the transaction ends, so it cannot stay held on a connection that a pooler keeps open.
SELECT pg_advisory_xact_lock(x'656e7469746c6564'::bigint)::text

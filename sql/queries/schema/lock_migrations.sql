-- The number spells "entitled". The lock ends with the transaction, so a pooler cannot strand it.
SELECT pg_advisory_xact_lock(x'656e7469746c6564'::bigint)::text

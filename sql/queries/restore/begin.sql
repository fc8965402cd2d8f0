-- Sets up the restore's transaction. The idle timeout is off because the transaction waits while pg_restore reads.
-- Function bodies are not checked because a dump creates its functions before the tables that they name.
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL lock_timeout = '30s';
SET LOCAL check_function_bodies = off;
SET LOCAL standard_conforming_strings = on

-- Sets up the transaction that restores a backup. The idle timeout is off because the transaction sits idle while
-- pg_restore reads the backup file. Function bodies are not checked because a dump creates its functions before the
-- tables that these functions use.
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL lock_timeout = '30s';
SET LOCAL check_function_bodies = off;
SET LOCAL standard_conforming_strings = on

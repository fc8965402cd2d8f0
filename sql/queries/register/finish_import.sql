-- Ends the statement that writes an import.
SELECT *, NULL::timestamptz AS check_requested_at FROM written, summary

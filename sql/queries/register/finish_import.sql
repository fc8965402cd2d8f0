-- This is the last part of the statement that writes an import. It returns the counts from the earlier parts.
SELECT *, NULL::timestamptz AS check_requested_at FROM written, summary

-- If there is a gap now (see `gap_began_at`), returns when the gap began, and whether any valid license's grace ran out
-- during the gap. Otherwise returns no row.
SELECT began_at,
    EXISTS (SELECT FROM entitled.access WHERE valid AND due_at + grace BETWEEN began_at AND now()) AS locks_out
FROM entitled.gap_began_at() began_at WHERE began_at IS NOT NULL

-- Returns the gap that this instance is about to end, if there is a gap, and whether any grace ran out during the gap.
SELECT began_at,
    EXISTS (SELECT FROM entitled.access WHERE valid AND due_at + grace BETWEEN began_at AND now()) AS locks_out
FROM entitled.gap_began_at() began_at WHERE began_at IS NOT NULL

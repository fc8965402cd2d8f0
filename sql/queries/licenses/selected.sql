-- Begins a statement about the licenses of a `Selection`.
WITH selected AS MATERIALIZED (
    SELECT id FROM entitled.license_states
    WHERE id > $after AND license > $after
      AND ($license IS NULL OR id = $license) AND ($store IS NULL OR store = $store)
      AND ($account IS NULL OR account = $account) AND ($reason IS NULL OR reason = $reason) AND ($note IS NULL OR override_note = $note)
      AND (NOT $last_access OR id IN (SELECT entitled.last_access($account)))
      AND (NOT $stale OR stale OR due_at <= now())
      AND ($denied_since IS NULL OR lost_at >= $denied_since AND ($reason IS NOT NULL OR reason <> 'override')
           AND NOT entitled.is_former_plan(id))
    ORDER BY id LIMIT $limit
), page AS (
    SELECT count(*), CASE WHEN count(*) = $limit THEN max(id) END AS more_after FROM selected
),

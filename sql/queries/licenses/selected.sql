-- Defines `selected`, one page of the licenses that match the Rust struct `Selection`, and `page`, which counts them.
-- The caller appends the rest of the statement, which acts on these licenses.
WITH selected AS MATERIALIZED (
    SELECT id FROM entitled.license_states
    WHERE id > $after AND license > $after
      AND ($license IS NULL OR id = $license) AND ($store IS NULL OR store = $store)
      AND ($account IS NULL OR account = $account) AND ($reason IS NULL OR reason = $reason)
      AND (override_until > $spares_overrides_past) IS NOT TRUE
      AND ($note IS NULL OR override_note = $note)
      AND ($store_status IS NULL OR lower(store_status) = lower($store_status))
      AND (NOT $last_period OR id IN (SELECT license FROM entitled.last_period($account)))
      AND (NOT $stale OR stale OR due_at <= now())
      AND ($denied_since IS NULL OR id = ANY (ARRAY(SELECT license FROM entitled.lost_licenses($denied_since)))
           AND ($reason IS NOT NULL OR reason <> 'override'))
    ORDER BY id LIMIT $limit
), page AS (
    SELECT count(*), CASE WHEN count(*) = $limit THEN max(id) END AS more_after FROM selected
),

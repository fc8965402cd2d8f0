-- Returns the stores that have an inbox row ready to be claimed or a probe due. The recursion jumps from one store to
-- the next in the index of pending rows, with one lookup for each store. The cost of that search therefore grows
-- neither with the number of pending rows nor with the number of idle stores.
WITH RECURSIVE waiting (store) AS (
    (SELECT trusted_store_id FROM entitled.webhook_inbox WHERE status = 'pending' ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT trusted_store_id FROM entitled.webhook_inbox
            WHERE status = 'pending' AND trusted_store_id > waiting.store ORDER BY 1 LIMIT 1)
    FROM waiting WHERE store IS NOT NULL
), due AS (
    SELECT store, bool_or(first.deadline IS NOT NULL) AS rows_due,
        -- `low_waters` holds the deadlines at which `claim_rows` starts to scan for urgent and for background rows.
        -- Each is at least a second in the past. Otherwise the scan could start after a row that has just been given
        -- its deadline, but is not yet committed and so is not visible here.
        array_agg(least(first.deadline, now() - interval '1 second') ORDER BY class.background) AS low_waters
    FROM waiting JOIN entitled.stores s USING (store)
    CROSS JOIN unnest('{false, true}'::boolean[]) AS class (background)
    LEFT JOIN LATERAL (
        SELECT deadline FROM entitled.webhook_inbox i
        WHERE status = 'pending' AND trusted_store_id = s.store AND i.background = class.background
          AND next_attempt_at <= now()
          AND deadline <= CASE WHEN entitled.holds_calls(s) THEN 'epoch' ELSE 'infinity'::timestamptz END
        ORDER BY deadline LIMIT 1
    ) first ON true
    WHERE s.paused_at IS NULL
    GROUP BY store
)
SELECT store, low_waters FROM due WHERE rows_due
UNION ALL
-- A store whose probe is due gets a row with NULL for `low_waters`.
SELECT store, NULL FROM entitled.stores WHERE probe_at <= now() AND paused_at IS NULL

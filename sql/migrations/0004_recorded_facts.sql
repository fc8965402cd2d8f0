LOCK TABLE entitled.webhook_inbox, entitled.licenses, entitled.access, entitled.stores;

DROP FUNCTION IF EXISTS entitled.claim_rows, entitled.deadline, entitled.enqueue, entitled.read_to_check,
    entitled.review, entitled.store_faults, entitled.store_verdicts, entitled.take_permits, entitled.typo_due_at;
DROP VIEW IF EXISTS entitled.licenses_to_check;

-- A license's schedule ------------------------------------------------------------------------------------------------

-- Writers record these facts, and `entitled.schedule` derives `due_at` and `review_at` from them.
ALTER TABLE entitled.access
    ADD owed_since timestamptz DEFAULT now(),
    ADD pasted_at timestamptz,
    ADD unmapped_at timestamptz,
    ADD failing_since timestamptz,
    ADD failed_at timestamptz,
    ADD reviewed_at timestamptz,
    ADD settle interval NOT NULL DEFAULT '30 seconds',
    ADD backoff_base interval NOT NULL DEFAULT '30 seconds',
    ADD sweep_interval interval,
    ADD denial_doubted boolean NOT NULL DEFAULT false,
    ADD expiry_recedes boolean NOT NULL DEFAULT false;

-- Each license keeps its due time until its next verdict. Keys that were taken for typos are asked about at once.
UPDATE entitled.access
SET owed_since = CASE WHEN key_state = 'typo' THEN least(due_at, now()) ELSE due_at END,
    due_at = CASE WHEN key_state = 'typo' THEN least(due_at, now()) ELSE due_at END,
    review_at = CASE WHEN key_state = 'typo' THEN least(review_at, now()) ELSE review_at END,
    pasted_at = CASE WHEN key_state <> 'known' OR refused_at IS NOT NULL THEN expecting_since END,
    failing_since = CASE WHEN last_error IS NOT NULL THEN now() END,
    failed_at = CASE WHEN last_error IS NOT NULL THEN now() END,
    key_state = CASE WHEN key_state = 'typo' THEN 'pasted' ELSE key_state END;

-- An unmapped event asks at once about a store's licenses that were denied or pasted last.
CREATE INDEX access_denied_last ON entitled.access (
    store,
    greatest(pasted_at, CASE WHEN last_valid_entitlements IS NOT NULL THEN denied_since END) DESC NULLS LAST,
    expires_at DESC NULLS LAST
) WHERE NOT valid;

-- A store now has one row for its unmapped events of both kinds, since one round of checks serves them all.
ALTER TABLE entitled.unmapped_events
    ADD license_event_at timestamptz,
    ADD subscription_event_at timestamptz,
    ADD noted boolean NOT NULL DEFAULT false,
    ADD round_began_at timestamptz,
    ADD round_calls bigint NOT NULL DEFAULT 0;

UPDATE entitled.unmapped_events u
SET license_event_at = of_store.license_event_at, subscription_event_at = of_store.subscription_event_at,
    due_at = of_store.due_at, after = 0
FROM (
    SELECT store, min(due_at) AS due_at,
        max(latest_at) FILTER (WHERE kind = 'license') AS license_event_at,
        max(latest_at) FILTER (WHERE kind = 'subscription') AS subscription_event_at
    FROM entitled.unmapped_events GROUP BY store
) of_store
WHERE u.store = of_store.store;

DELETE FROM entitled.unmapped_events u
WHERE EXISTS (SELECT FROM entitled.unmapped_events other WHERE other.store = u.store AND other.kind < u.kind);

ALTER TABLE entitled.unmapped_events DROP CONSTRAINT unmapped_events_pkey, ADD PRIMARY KEY (store);
ALTER TABLE entitled.unmapped_events ALTER kind DROP NOT NULL, ALTER latest_at DROP NOT NULL;

-- A rate that was estimated from past calls is forgotten.
ALTER TABLE entitled.stores ADD rate_doubles_in interval;
UPDATE entitled.stores SET rate = NULL, rate_at = NULL;

-- Columns that nothing uses any more ----------------------------------------------------------------------------------

-- A column that someone's own view selects is left where it is, unused.
DO $$
DECLARE
    unused record;
BEGIN
    FOR unused IN
        SELECT name, unnest(columns::text[]) AS column_name FROM (VALUES
            ('access', '{due_source, expecting_since}'),
            ('unmapped_events', '{kind, latest_at}'),
            ('stores', '{calls}')
        ) AS tables (name, columns)
    LOOP
        BEGIN
            EXECUTE format('ALTER TABLE entitled.%I DROP %I', unused.name, unused.column_name);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
    END LOOP;
END
$$;

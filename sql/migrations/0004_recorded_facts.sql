DROP FUNCTION IF EXISTS entitled.claim_rows, entitled.deadline, entitled.enqueue, entitled.home,
    entitled.is_former_plan, entitled.last_access, entitled.losses, entitled.publish, entitled.read_to_check,
    entitled.review, entitled.store_faults, entitled.store_verdicts, entitled.take_permits, entitled.typo_due_at;
DROP VIEW IF EXISTS entitled.licenses_to_check;

-- Redefine the view `license_states` to select only nulls, so that this migration can drop table columns that the view
-- used to read. The view itself cannot be dropped, because other views and grants depend on it.
DO $$
BEGIN
    EXECUTE (
        SELECT 'CREATE OR REPLACE VIEW entitled.license_states AS SELECT ' || string_agg(
            format('NULL::%s%s AS %I', format_type(atttypid, atttypmod),
                ' COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
            ', ' ORDER BY attnum
        )
        FROM pg_catalog.pg_attribute WHERE attrelid = 'entitled.license_states'::regclass AND attnum > 0
    );
END
$$;
ALTER VIEW entitled.license_states RENAME lost_at TO asked_at;
ALTER VIEW entitled.license_states RENAME inactive_at TO activation_ended_at;

-- A license's schedule ------------------------------------------------------------------------------------------------

-- Add the facts that decide when a license is next checked. Other statements only record these facts, and the function
-- `entitled.schedule` derives `due_at` and `review_at` from them.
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

-- Fill in the new columns so that each license keeps its present `due_at` until its next verdict. The `key_state`
-- 'typo' is replaced by 'pasted', and the licenses that had that state become due at once.
UPDATE entitled.access
SET owed_since = CASE WHEN key_state = 'typo' THEN least(due_at, now()) ELSE due_at END,
    due_at = CASE WHEN key_state = 'typo' THEN least(due_at, now()) ELSE due_at END,
    review_at = CASE WHEN key_state = 'typo' THEN least(review_at, now()) ELSE review_at END,
    pasted_at = CASE WHEN key_state <> 'known' OR refused_at IS NOT NULL THEN expecting_since END,
    failing_since = CASE WHEN last_error IS NOT NULL THEN now() END,
    failed_at = CASE WHEN last_error IS NOT NULL THEN now() END,
    key_state = CASE WHEN key_state = 'typo' THEN 'pasted' ELSE key_state END;

-- This index finds the denied licenses of a store that were most recently denied or pasted. These licenses are checked
-- first when a webhook matches no license, because their customers may just have paid.
CREATE INDEX access_denied_last ON entitled.access (
    store,
    greatest(pasted_at, CASE WHEN last_valid_entitlements IS NOT NULL THEN denied_since END) DESC NULLS LAST,
    expires_at DESC NULLS LAST
) WHERE NOT valid;

-- `unmapped_events` tracks webhooks that matched no license. Merge each store's two rows, one for license webhooks and
-- one for subscription webhooks, into a single row, because one pass over the store's licenses handles both kinds.
ALTER TABLE entitled.unmapped_events
    ADD license_event_at timestamptz,
    ADD subscription_event_at timestamptz,
    ADD recorded_on_licenses boolean NOT NULL DEFAULT false,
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

-- `rate` is the reduced rate of calls to a store that has asked for fewer calls. Clear the existing values, because
-- they were estimated from past calls, and have no `rate_doubles_in` to say how fast the rate recovers.
ALTER TABLE entitled.stores ADD rate_doubles_in interval;
UPDATE entitled.stores SET rate = NULL, rate_at = NULL;

-- Time in which no instance ran ---------------------------------------------------------------------------------------

-- A license's grace starts no earlier than `excused_until`. `entitled.excuse_gap` sets the column after a gap.
ALTER TABLE entitled.access ADD excused_until timestamptz;

-- A gap is measured from the latest `seen_at` in `instances`, but a database from the first release has no rows there.
-- If the table is empty, insert a stopped instance that was last seen at the time of the last call to a store or the
-- last webhook.
INSERT INTO entitled.instances (id, stores, seen_at, stopped)
SELECT gen_random_uuid(), '{}', max(greatest(budget_at, last_webhook_at, last_verdict_at)), true
FROM entitled.stores HAVING max(budget_at) > 'epoch' AND NOT EXISTS (SELECT FROM entitled.instances);

-- The history of each customer's access -------------------------------------------------------------------------------

CREATE TABLE entitled.periods (
    customer text COLLATE "C" NOT NULL,
    began_at timestamptz NOT NULL,
    ended_at timestamptz,
    lost_at timestamptz,
    products_unknown boolean NOT NULL DEFAULT false,
    licenses bigint[] NOT NULL,
    entitlements jsonb NOT NULL,
    products text[] NOT NULL,
    cause text,
    lost_in_store text COLLATE "C"
) WITH (fillfactor = 85);

ALTER TABLE entitled.change_log ADD account_event text;
CREATE INDEX changes_by_account ON entitled.change_log (account, cursor)
    WHERE account IS NOT NULL AND cursor IS NOT NULL;

-- Add each license's product to `announced`, which holds the state that the feed last reported for the license. The
-- feed's states now include the product, so without this update every license would seem to have changed.
UPDATE entitled.announced n SET state = state || jsonb_build_object('product', a.product)
FROM entitled.access a WHERE a.license = n.license;

-- Build the initial history. The first step is a scratch table with one row for each span of time in which a license is
-- known to have given access.
CREATE TABLE entitled.spans AS
WITH feed AS (
    SELECT *, lead(at) OVER of_license AS until, lead(cause) OVER of_license AS next_cause,
        row_number() OVER of_license = 1 AS is_first
    FROM entitled.change_log WINDOW of_license AS (PARTITION BY id ORDER BY serial)
), known (license, account, began_at, ended_at, cause, entitlements) AS (
    -- Each change after which the license has access begins a span. Changes whose `before` equals their `after` are
    -- skipped, because they only tell an account that the license is moving to another account.
    SELECT id, account, at, until, next_cause, after -> 'entitlements' FROM feed
    WHERE after -> 'entitled' = 'true' AND before <> after
    UNION ALL
    -- If a license already had access before its oldest change in the feed, assume that it had that access from the
    -- time of the oldest change of the whole feed.
    SELECT id, before ->> 'account', least((SELECT min(at) FROM feed), at - interval '1 second'), at, cause,
        before -> 'entitlements'
    FROM feed WHERE is_first AND before -> 'entitled' = 'true'
    UNION ALL
    SELECT l.id, l.account,
        CASE WHEN is_.entitled THEN greatest(l.created_at, least((SELECT min(at) FROM feed), a.verified_at, now()))
            ELSE coalesce(a.last_valid_at, a.denied_since - interval '1 second')
        END,
        CASE WHEN NOT is_.entitled THEN a.denied_since END, CASE WHEN NOT is_.entitled THEN 'sweep' END,
        CASE WHEN is_.entitled THEN n.state -> 'entitlements' ELSE a.last_valid_entitlements END
    FROM entitled.licenses l JOIN entitled.access a ON a.license = l.id JOIN entitled.announced n ON n.license = l.id,
        LATERAL (SELECT n.state -> 'entitled' = 'true') is_ (entitled)
    WHERE (is_.entitled OR NOT a.valid AND a.last_valid_entitlements IS NOT NULL) AND NOT EXISTS (
        SELECT FROM feed WHERE id = l.id AND 'true' IN (before -> 'entitled', after -> 'entitled')
    )
), named AS (
    SELECT coalesce(k.account, ' license ' || k.license) COLLATE "C" AS customer, k.*, a.product, a.store, a.lost_at
    FROM known k LEFT JOIN entitled.access a USING (license)
    -- The changes of an erased account no longer name the account, and are left out of the history.
    WHERE k.account IS NOT NULL OR (SELECT account IS NULL FROM entitled.licenses WHERE id = k.license)
)
-- If a customer has over 200 spans, round the spans' times down to the day. That gives fewer periods, which keeps the
-- next statement fast: its work grows with a customer's number of licenses times their number of periods.
SELECT customer, license, cause, product, store, lost_at,
    CASE WHEN sum(pg_column_size(entitlements::text)) OVER of_customer > 8 * 1024 * 1024
        THEN 'null' ELSE entitlements
    END AS entitlements,
    CASE WHEN count(*) OVER of_customer > 200 THEN date_trunc('day', began_at, 'UTC') ELSE began_at END AS began_at,
    CASE WHEN count(*) OVER of_customer > 200 THEN date_trunc('day', ended_at, 'UTC') ELSE ended_at END AS ended_at
FROM named WINDOW of_customer AS (PARTITION BY customer);

ANALYZE entitled.spans;

-- Turn the spans into periods. Each customer's timeline is cut into pieces wherever one of the customer's spans begins
-- or ends. Neighbouring pieces with the same entitlements and products are then joined into one period.
INSERT INTO entitled.periods (
    customer, began_at, ended_at, licenses, entitlements, products, products_unknown, cause, lost_at, lost_in_store
)
WITH bounds AS (
    SELECT customer, at AS began_at, lead(at) OVER (PARTITION BY customer ORDER BY at) AS ended_at
    FROM (
        SELECT customer, began_at FROM entitled.spans UNION SELECT customer, ended_at FROM entitled.spans
    ) b (customer, at)
), pieces AS (
    SELECT b.customer, b.began_at, b.ended_at, array_agg(license ORDER BY license) AS licenses,
        jsonb_agg(entitlements ORDER BY license) AS entitlements, array_agg(product ORDER BY license) AS products,
        min(cause) FILTER (WHERE s.ended_at = b.ended_at) AS cause,
        min(store) FILTER (WHERE s.ended_at = b.ended_at AND lost_at IS NOT NULL) AS lost_in_store
    FROM bounds b JOIN entitled.spans s
        ON s.customer = b.customer AND s.began_at <= b.began_at AND (s.ended_at IS NULL OR s.ended_at > b.began_at)
    GROUP BY 1, 2, 3
), runs AS (
    SELECT *, count(*) FILTER (WHERE is_new) OVER (PARTITION BY customer ORDER BY began_at) AS run FROM (
        SELECT *, (lag(ended_at) OVER w, lag(entitlements) OVER w, lag(products) OVER w)
            IS DISTINCT FROM (began_at, entitlements, products) AS is_new
        FROM pieces WINDOW w AS (PARTITION BY customer ORDER BY began_at)
    ) compared
)
SELECT DISTINCT ON (customer, run) customer, min(began_at) OVER (PARTITION BY customer, run), ended_at,
    licenses, entitlements, products, array_position(products, NULL) IS NOT NULL,
    CASE WHEN ended_at IS NOT NULL THEN coalesce(cause, 'registration') END,
    CASE WHEN lost_in_store IS NOT NULL THEN ended_at END, lost_in_store
FROM runs ORDER BY customer, run, runs.began_at DESC;

DROP TABLE entitled.spans;
ALTER TABLE entitled.periods ADD PRIMARY KEY (customer, began_at);
CREATE INDEX periods_lost ON entitled.periods (lost_at) WHERE lost_at IS NOT NULL;
DROP INDEX entitled.access_lost;

-- The loss alarm is raised when many customers lose access. Make the alarm ignore customers who lost access before this
-- migration, because the previous release has already counted them by its own rules. An alarm that is raised now is
-- left as it is.
UPDATE entitled.stores SET losses_after = now() WHERE losing_since IS NULL;

ANALYZE entitled.periods;

-- An activation is owed work ------------------------------------------------------------------------------------------

ALTER TABLE entitled.access
    ADD activation_wanted_at timestamptz,
    ADD activation_ended_at timestamptz,
    ADD activation jsonb;

ALTER TABLE entitled.activations
    ALTER identity DROP NOT NULL, ALTER began_at DROP NOT NULL, ALTER ended_at DROP NOT NULL,
    ADD token text,
    ADD approval jsonb;
CREATE INDEX activations_with_secrets ON entitled.activations (license) WHERE token IS NOT NULL OR approval IS NOT NULL;

UPDATE entitled.activations SET result = '{"outcome": "unclear", "message": "the call has not ended"}'
WHERE result IS NULL;
UPDATE entitled.access a SET activation = last.result, activation_ended_at = last.ended_at
FROM entitled.activations last WHERE last.license = a.license;

-- Names that say what they hold ---------------------------------------------------------------------------------------

ALTER TABLE entitled.webhook_inbox RENAME noted TO recorded_on_licenses;
ALTER TABLE entitled.marks RENAME TO used_nonces;
ALTER INDEX entitled.marks_pkey RENAME TO used_nonces_pkey;

-- Columns that nothing uses any more ----------------------------------------------------------------------------------

-- Drop the unused columns. A column that a user's own view selects is left in place.
DO $$
DECLARE
    unused record;
BEGIN
    FOR unused IN
        SELECT name, unnest(columns::text[]) AS column_name FROM (VALUES
            ('access', '{due_source, expecting_since, inactive_at, last_valid_at, lost_at}'),
            ('activations', '{ended_at}'),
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

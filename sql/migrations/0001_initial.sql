-- What a fleet shares about a store. Its settings live in the configuration file.
CREATE TABLE entitled.stores (
    store text COLLATE "C" PRIMARY KEY,
    served_at timestamptz, -- when an instance last had it in its configuration
    paused_at timestamptz,

    -- Token bucket: `budget` calls were left at `budget_at`.
    budget float8 NOT NULL DEFAULT 0,
    budget_at timestamptz NOT NULL DEFAULT 'epoch',

    -- Circuit breaker, replaced as a whole when `breaker_version` still matches.
    breaker_version bigint NOT NULL DEFAULT 0,
    faults integer NOT NULL DEFAULT 0,
    only_failing_license bigint,
    last_fault text,
    down_since timestamptz,
    probe_at timestamptz,
    probes integer NOT NULL DEFAULT 0,
    denials_unconfirmed boolean NOT NULL DEFAULT false,

    -- Probes and controls go round the store's licenses from here.
    last_asked_license bigint NOT NULL DEFAULT 0,

    -- Unmapped events raise a flag. A pass takes the flags over, and pages through the licenses.
    unmapped_licenses boolean NOT NULL DEFAULT false,
    unmapped_subscriptions boolean NOT NULL DEFAULT false,
    brought_forward_at timestamptz NOT NULL DEFAULT 'epoch',
    forward_licenses boolean NOT NULL DEFAULT false,
    forward_subscriptions boolean NOT NULL DEFAULT false,
    forward_after bigint,

    last_webhook_at timestamptz,
    last_verdict_at timestamptz,

    CONSTRAINT a_down_store_has_a_probe CHECK ((down_since IS NULL) = (probe_at IS NULL))
) WITH (fillfactor = 50);

CREATE INDEX stores_with_unmapped_events ON entitled.stores (brought_forward_at)
    WHERE unmapped_licenses OR unmapped_subscriptions OR forward_after IS NOT NULL;

-- The mapping from the store's ids to keys, and the cache of verdicts.
CREATE TABLE entitled.licenses (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    store text COLLATE "C" NOT NULL,
    license_key text NOT NULL,
    key_hash bytea NOT NULL, -- indexed in the key's place, so that no error quotes a key
    license_id bigint,
    subscription_id bigint,
    account text COLLATE "C",
    client_domain text,
    installation_id text,
    generation integer NOT NULL DEFAULT 0, -- counts changes of identity; fences answers in flight
    created_at timestamptz NOT NULL DEFAULT now(),
    outdated_at timestamptz, -- a webhook may have passed it by until then, so an older check is not enough

    valid boolean,
    store_status text,
    expires_at timestamptz,
    entitlements jsonb NOT NULL DEFAULT '{}',
    verified_at timestamptz, -- when the verdict's check began
    grace interval, -- NULL is forever
    doubtful_since timestamptz, -- since when it has been denied, or valid at or past its expiry
    last_error text,
    last_answer text,

    due_at timestamptz NOT NULL DEFAULT now(),
    sweep_at timestamptz, -- NULL while its sweep row is in the inbox
    sweep_source text NOT NULL,
    settle_at timestamptz,
    settle_for bigint, -- the webhook row that asked for the settle
    review_at timestamptz, -- time alone cannot change its entitlement before this

    override_until timestamptz,
    override_note text,

    CONSTRAINT a_verdict_has_a_time CHECK ((valid IS NULL) = (verified_at IS NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE UNIQUE INDEX licenses_by_key ON entitled.licenses (key_hash, store);
CREATE UNIQUE INDEX licenses_by_license_id ON entitled.licenses (license_id, store)
    WHERE license_id IS NOT NULL;
CREATE INDEX licenses_by_subscription ON entitled.licenses (subscription_id, store, id)
    WHERE subscription_id IS NOT NULL;
CREATE INDEX licenses_by_account ON entitled.licenses (account) WHERE account IS NOT NULL;
CREATE INDEX licenses_by_store ON entitled.licenses (store, id);
CREATE INDEX licenses_to_sweep ON entitled.licenses (sweep_at) WHERE sweep_at IS NOT NULL;
CREATE INDEX licenses_to_settle ON entitled.licenses (settle_at) WHERE settle_at IS NOT NULL;
CREATE INDEX licenses_to_review ON entitled.licenses (review_at) WHERE review_at IS NOT NULL;
CREATE INDEX licenses_failing ON entitled.licenses (store) WHERE last_error IS NOT NULL;

-- The only durable source of work: deliveries, and the checks that the daemon asks for itself.
CREATE TABLE entitled.webhook_inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    trusted_store_id text COLLATE "C" NOT NULL,
    event_id uuid NOT NULL DEFAULT gen_random_uuid(),
    event_type text NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}',
    status text NOT NULL DEFAULT 'pending',
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    created_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    processed_at timestamptz,
    last_error text,

    -- webhook, registration, manual, settle; and in the background: sweep, expiry, import
    source text NOT NULL DEFAULT 'webhook',
    background boolean NOT NULL DEFAULT false,
    bulk boolean NOT NULL DEFAULT false, -- urgent, but one of many at once, so single rows go first
    -- `target_id` is the store's id of a 'license' or 'subscription', or our 'own' id of a license.
    target_kind text COLLATE "C",
    target_id bigint,
    forced boolean NOT NULL DEFAULT false,
    prompted_by bigint, -- for a settle, the webhook's row
    reused_event_id uuid, -- the id as sent, when another event had it already
    outcome text, -- once done: checked, coalesced, unmapped or removed

    lease_token uuid,
    lease_expires_at timestamptz,
    -- A fan-out takes turns: where the next one starts, and a fault met in an earlier one.
    fan_out_after bigint NOT NULL DEFAULT 0,
    fan_out_fault text,

    CONSTRAINT one_row_per_event UNIQUE (trusted_store_id, event_id),
    -- One CHECK, because Postgres prepares each anew for every statement on the ingest path.
    CONSTRAINT status_matches_lease_and_end CHECK (
        CASE status
            WHEN 'pending' THEN lease_token IS NULL AND processed_at IS NULL
            WHEN 'processing' THEN lease_token IS NOT NULL AND processed_at IS NULL
            WHEN 'done' THEN lease_token IS NULL AND processed_at IS NOT NULL
            WHEN 'failed' THEN lease_token IS NULL AND processed_at IS NULL AND NOT background
            ELSE false
        END
    )
) WITH (
    -- Dead rows slow claims in proportion to their number, whatever the size of the table.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100000,
    autovacuum_analyze_scale_factor = 0.02,
    vacuum_index_cleanup = on
);

-- No predicate here implies another, so stale statistics cannot send a query to the wrong index.
CREATE INDEX inbox_pending ON entitled.webhook_inbox (trusted_store_id, background, bulk, next_attempt_at)
    WHERE status = 'pending';
CREATE INDEX inbox_leased ON entitled.webhook_inbox (lease_expires_at) WHERE status = 'processing';
CREATE INDEX inbox_done ON entitled.webhook_inbox (background, processed_at) WHERE status = 'done';
CREATE INDEX inbox_failed ON entitled.webhook_inbox (id) WHERE status = 'failed';
CREATE INDEX inbox_unfinished_by_target
    ON entitled.webhook_inbox (target_id, target_kind, trusted_store_id, created_at)
    WHERE processed_at IS NULL;
CREATE UNIQUE INDEX one_open_sweep_per_license ON entitled.webhook_inbox (target_id)
    WHERE background AND outcome IS NULL;

CREATE TABLE entitled.audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    store text COLLATE "C" NOT NULL,
    license bigint,
    inbox_id bigint,
    action text NOT NULL,
    detail text
);

CREATE INDEX audit_by_license ON entitled.audit (license, id) WHERE license IS NOT NULL;
CREATE INDEX audit_by_event ON entitled.audit (inbox_id) WHERE inbox_id IS NOT NULL;

-- Identity values commit out of order, so a change gets its `cursor` only after its commit.
CREATE TABLE entitled.change_log (
    serial bigint GENERATED ALWAYS AS IDENTITY,
    cursor bigint,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    id bigint NOT NULL,
    store text NOT NULL,
    license_id bigint,
    subscription_id bigint,
    account text,
    cause text NOT NULL,
    before jsonb NOT NULL,
    after jsonb
);

CREATE INDEX changes_unpublished ON entitled.change_log (serial) WHERE cursor IS NULL;
CREATE UNIQUE INDEX changes_by_cursor ON entitled.change_log (cursor) WHERE cursor IS NOT NULL;

CREATE TABLE entitled.change_feed (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    head bigint NOT NULL DEFAULT 0,
    pruned_through bigint NOT NULL DEFAULT 0
);

INSERT INTO entitled.change_feed DEFAULT VALUES;

-- The `after` of each license's latest change, which outlives the pruning of that change.
CREATE TABLE entitled.announced (
    license bigint PRIMARY KEY,
    state jsonb NOT NULL
) WITH (fillfactor = 80);

-- What `status` and the dashboard say about traffic. Best effort: instances write it in batches.
CREATE TABLE entitled.hourly_activity (
    hour timestamptz,
    store text COLLATE "C",
    deliveries bigint NOT NULL,
    verdicts bigint NOT NULL,
    PRIMARY KEY (hour, store)
);

CREATE TABLE entitled.secret_uses (
    store text COLLATE "C",
    secret text, -- the file's name and a 16-bit fingerprint
    last_signed_at timestamptz NOT NULL,
    PRIMARY KEY (store, secret)
);

CREATE TABLE entitled.rejections (
    store text COLLATE "C",
    reason text,
    count bigint NOT NULL,
    last_at timestamptz NOT NULL,
    PRIMARY KEY (store, reason)
);

-- Lets one instance speak for the fleet about a condition that lasts.
CREATE TABLE entitled.reminders (
    store text COLLATE "C",
    alert text,
    sent_at timestamptz NOT NULL,
    PRIMARY KEY (store, alert)
);

-- The one definition of entitlement. `OFFSET 0` keeps the inbox lookups from being repeated.
CREATE VIEW entitled.license_states AS
SELECT
    l.id, l.store, l.license_id, l.subscription_id, l.account,
    is_.overridden OR (l.valid IS TRUE AND NOT is_.past_grace) AS entitled,
    CASE
        WHEN is_.overridden THEN 'override'
        WHEN l.valid IS NULL THEN 'unverified'
        WHEN NOT l.valid THEN 'denied'
        WHEN is_.past_grace THEN 'grace_expired'
        WHEN is_.stale THEN 'grace'
        ELSE 'valid'
    END AS reason,
    CASE
        WHEN l.valid AND l.grace IS NULL THEN NULL
        WHEN l.valid THEN greatest(due.at + l.grace, CASE WHEN is_.overridden THEN l.override_until END)
        WHEN is_.overridden THEN l.override_until
    END AS entitled_until,
    l.store_status, l.expires_at, l.entitlements, l.verified_at,
    is_.stale OR is_.past_grace AS stale,
    l.license_id IS NOT NULL OR l.subscription_id IS NOT NULL AS reachable_by_webhook,
    CASE WHEN is_.overridden THEN l.override_until END AS override_until,
    CASE WHEN is_.overridden THEN l.override_note END AS override_note,
    is_.overridden AND l.valid IS FALSE AS store_disagrees,
    due.at AS due_at,
    CASE WHEN l.valid THEN due.at + l.grace END AS grace_ends_at,
    l.client_domain, l.installation_id, l.created_at, l.last_error, l.last_answer
FROM entitled.licenses l
CROSS JOIN LATERAL (
    SELECT least(
        l.due_at,
        l.settle_at,
        (SELECT i.created_at FROM entitled.webhook_inbox i
         WHERE (i.target_id, i.target_kind, i.trusted_store_id) = (l.license_id, 'license', l.store)
           AND i.processed_at IS NULL AND i.created_at >= l.verified_at
         ORDER BY i.created_at LIMIT 1),
        (SELECT i.created_at FROM entitled.webhook_inbox i
         WHERE (i.target_id, i.target_kind, i.trusted_store_id) = (l.subscription_id, 'subscription', l.store)
           AND i.processed_at IS NULL AND i.created_at >= l.verified_at
         ORDER BY i.created_at LIMIT 1)
    ) AS at
    OFFSET 0
) due
CROSS JOIN LATERAL (
    SELECT
        (l.override_until > statement_timestamp()) IS TRUE AS overridden,
        (due.at + l.grace <= statement_timestamp()) IS TRUE AS past_grace,
        l.last_error IS NOT NULL OR due.at < statement_timestamp() - interval '5 minutes' AS stale
) is_;

CREATE VIEW entitled.entitlements AS
SELECT id, store, license_id, subscription_id, account, entitled, reason, entitled_until,
       store_status, expires_at, entitlements, verified_at, stale
FROM entitled.license_states;

CREATE VIEW entitled.changes AS
SELECT cursor, at, id, store, license_id, subscription_id, account, cause, before, after
FROM entitled.change_log
WHERE cursor IS NOT NULL;

-- Planning the view costs several times more than running it, and a function keeps its plan even
-- behind a pooler that allows no prepared statements.
CREATE FUNCTION entitled.states_of(ids bigint[]) RETURNS SETOF entitled.license_states
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM entitled.license_states WHERE id = ANY (ids);
END
$$;

-- A function for the same reason: planning and settings took a third of a commit. The
-- caller sorts the batch, so two instances that hold the same events cannot deadlock.
CREATE FUNCTION entitled.insert_events(
    stores text[], event_ids uuid[], event_types text[], payloads text[], target_kinds text[], target_ids bigint[]
) RETURNS TABLE (store text, event_id uuid)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' SET jit = off
AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    RETURN QUERY
    INSERT INTO entitled.webhook_inbox AS i (trusted_store_id, event_id, event_type, payload, target_kind, target_id)
    SELECT * FROM unnest(stores, event_ids, event_types, payloads::jsonb[], target_kinds, target_ids)
    ON CONFLICT ON CONSTRAINT one_row_per_event DO NOTHING
    RETURNING i.trusted_store_id COLLATE "default", i.event_id;
END
$$;

-- This and the next are functions because planning them took a quarter of the time from delivery to verdict.
-- Returns a line for each license in a claimed row's turn, or one line without a license. Under an old
-- transaction, the index below `low_water` is full of dead rows.
CREATE FUNCTION entitled.claim_rows(
    of_store text, urgent_room bigint, background_room bigint, token uuid, lease interval,
    licenses_a_turn bigint, settle interval, low_water timestamptz
) RETURNS TABLE (
    inbox_id bigint, source text, background boolean, attempts integer, created_at timestamptz,
    fan_out_after bigint, fan_out_fault text, renewed_subscription jsonb, fans_out boolean, mapped boolean,
    id bigint, generation integer, license_key text, client_domain text, installation_id text,
    license_id bigint, subscription_id bigint,
    valid boolean, expires_at timestamptz, doubtful_since timestamptz, verified_at timestamptz, settle_at timestamptz
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    -- Materialized, because a LIMIT subquery in an UPDATE may be run more than once.
    WITH due AS MATERIALIZED (
        SELECT picked.id
        FROM entitled.stores s
        CROSS JOIN (VALUES (false, urgent_room), (true, background_room)) AS lane (background, room)
        CROSS JOIN LATERAL (
            SELECT oldest.id
            FROM unnest(CASE WHEN lane.background THEN '{false}' ELSE '{false,true}'::boolean[] END) AS turn (bulk),
                LATERAL (SELECT id FROM entitled.webhook_inbox i
                         WHERE status = 'pending' AND trusted_store_id = of_store AND i.background = lane.background
                           AND i.bulk = turn.bulk AND next_attempt_at BETWEEN low_water AND statement_timestamp()
                         ORDER BY next_attempt_at LIMIT lane.room FOR UPDATE SKIP LOCKED) oldest
            LIMIT lane.room
        ) picked
        WHERE s.store = of_store AND s.paused_at IS NULL AND s.down_since IS NULL
    ), claimed AS (
        UPDATE entitled.webhook_inbox i
        SET status = 'processing', lease_token = token, lease_expires_at = clock_timestamp() + lease
        WHERE id = ANY (ARRAY(SELECT id FROM due))
        RETURNING id, source, background, bulk, attempts, created_at, next_attempt_at,
            target_kind, target_id, fan_out_after, fan_out_fault,
            CASE WHEN event_type = 'license.renewed' THEN payload #> '{data,subscription_id}' END AS renewed_subscription,
            -- Only a subscription's last event goes round its licenses for the sake of their settles.
            target_kind = 'subscription' AND NOT EXISTS (
                SELECT FROM entitled.webhook_inbox later
                WHERE (later.target_id, later.target_kind, later.trusted_store_id) = (i.target_id, 'subscription', of_store)
                  AND later.processed_at IS NULL AND later.created_at > i.created_at
            ) AS last_of_subscription
    )
    SELECT c.id AS inbox_id, c.source, c.background, c.attempts, c.created_at,
        c.fan_out_after, c.fan_out_fault, c.renewed_subscription,
        c.target_kind = 'subscription' IS TRUE AS fans_out,
        l.id IS NOT NULL OR c.target_kind = 'subscription' IS TRUE
            AND EXISTS (SELECT FROM entitled.licenses WHERE subscription_id = c.target_id AND store = of_store OFFSET 0) AS mapped,
        l.id, l.generation, l.license_key, l.client_domain, l.installation_id, l.license_id, l.subscription_id,
        l.valid, l.expires_at, l.doubtful_since, l.verified_at, l.settle_at
    FROM claimed c
    LEFT JOIN LATERAL (
        SELECT * FROM entitled.licenses WHERE c.target_kind = 'own' AND id = c.target_id
        UNION ALL
        SELECT * FROM entitled.licenses WHERE c.target_kind = 'license' AND license_id = c.target_id AND store = of_store
        UNION ALL
        -- A range, not an equality, so that only the subscription index can give this order.
        (SELECT * FROM entitled.licenses
         WHERE c.target_kind = 'subscription'
           AND (subscription_id, store, id) > (c.target_id, of_store, c.fan_out_after)
           AND subscription_id <= c.target_id AND store = of_store
           AND ((verified_at > c.created_at) IS NOT TRUE
                OR c.last_of_subscription AND greatest(verified_at, settle_at) < c.created_at + settle)
         ORDER BY subscription_id, store, id
         LIMIT licenses_a_turn)
    ) l ON true
    ORDER BY c.bulk, c.next_attempt_at, c.id, l.id;
END
$$;

CREATE FUNCTION entitled.take_permits(of_store text, wanted float8, calls_per_second float8, burst float8, for_probe boolean)
RETURNS TABLE (granted integer, at timestamptz, held boolean, next_in_seconds float8, troubled boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH locked AS MATERIALIZED (
        SELECT * FROM entitled.stores WHERE store = of_store FOR NO KEY UPDATE
    ), timed AS MATERIALIZED (
        SELECT *, clock_timestamp() AS now, (paused_at IS NOT NULL OR down_since IS NOT NULL) AND NOT for_probe AS held
        FROM locked
    ), bucket AS (
        SELECT *, least(burst, budget + greatest(0, extract(epoch FROM now - budget_at)::float8) * calls_per_second) AS available
        FROM timed
    ), decided AS (
        SELECT *, CASE WHEN held THEN 0 ELSE least(wanted, floor(available)) END AS granted FROM bucket
    ), taken AS (
        UPDATE entitled.stores s SET budget = d.available - d.granted, budget_at = d.now
        FROM decided d WHERE s.store = of_store AND d.granted > 0
    )
    SELECT granted::integer, now AS at, held,
        greatest(0, 1 - (available - granted)) / calls_per_second AS next_in_seconds,
        faults > 0 OR down_since IS NOT NULL OR denials_unconfirmed AS troubled
    FROM decided;
END
$$;

-- The licenses that an inbox row is about.
CREATE FUNCTION entitled.targets(of_store text, kind text, target bigint) RETURNS SETOF entitled.licenses
LANGUAGE sql STABLE AS $$
    SELECT * FROM entitled.licenses WHERE kind = 'own' AND id = target
    UNION ALL
    SELECT * FROM entitled.licenses WHERE kind = 'license' AND license_id = target AND store = of_store
    UNION ALL
    SELECT * FROM entitled.licenses WHERE kind = 'subscription' AND subscription_id = target AND store = of_store
$$;

CREATE FUNCTION entitled.unverified_state(account text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT '{"entitled": false, "reason": "unverified", "store_status": null, "expires_at": null,
             "entitlements": {}}'::jsonb || jsonb_build_object('account', account)
$$;

-- Writes a change for each of these licenses that differs from its last one, and counts them. The
-- caller holds their row locks, which orders one license's changes; being volatile, this sees what
-- the calling statement has written.
CREATE FUNCTION entitled.announce(ids bigint[], causes text[]) RETURNS bigint
LANGUAGE plpgsql VOLATILE STRICT
SET timezone = 'UTC' SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    announced bigint;
BEGIN
    WITH compared AS MATERIALIZED (
        SELECT s.id, s.store, s.license_id, s.subscription_id, s.account, asked.cause,
            coalesce(a.state, entitled.unverified_state(s.account)) AS before,
            jsonb_build_object(
                'entitled', s.entitled,
                'reason', CASE s.reason WHEN 'grace' THEN 'valid' ELSE s.reason END,
                'store_status', s.store_status,
                'expires_at', s.expires_at,
                'entitlements', s.entitlements,
                'account', s.account
            ) AS after
        FROM unnest(ids, causes) AS asked (id, cause)
        JOIN entitled.license_states s ON s.id = asked.id
        LEFT JOIN entitled.announced a ON a.license = asked.id
    ), logged AS (
        INSERT INTO entitled.change_log (id, store, license_id, subscription_id, account, cause, before, after)
        SELECT * FROM compared WHERE before <> after
        RETURNING id, after
    )
    INSERT INTO entitled.announced SELECT id, after FROM logged
    ON CONFLICT (license) DO UPDATE SET state = excluded.state;
    GET DIAGNOSTICS announced = ROW_COUNT;
    RETURN announced;
END
$$;

CREATE FUNCTION entitled.announce_removal() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    WITH last AS (DELETE FROM entitled.announced WHERE license = OLD.id RETURNING state)
    INSERT INTO entitled.change_log (id, store, license_id, subscription_id, account, cause, before)
    VALUES (OLD.id, OLD.store, OLD.license_id, OLD.subscription_id, OLD.account, 'removed',
            coalesce((SELECT state FROM last), entitled.unverified_state(OLD.account)));
    RETURN NULL;
END
$$;

CREATE TRIGGER announce_removal AFTER DELETE ON entitled.licenses
    FOR EACH ROW EXECUTE FUNCTION entitled.announce_removal();

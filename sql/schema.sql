-- This file shows today's tables, and is only for reading. A test generates the statements from a migrated database,
-- and keeps the comments. The views and functions are in routines/.

-- Holds what decides a license's access: its verdict, its override, and the facts from which its next check is derived.
-- The table is separate from `licenses` so that storing a verdict updates few indexes. Whoever changes a license locks
-- this row first.
CREATE TABLE entitled.access (
    -- The `id` in `licenses`.
    license bigint NOT NULL,
    -- Counts changes of the key, domain or installation id. An answer to a call of an earlier generation is discarded.
    generation integer NOT NULL DEFAULT 0,
    -- From when the license is owed a verdict. Grace runs from then. Only the trigger `apply_schedule` writes this
    -- column.
    due_at timestamptz NOT NULL DEFAULT now(),
    -- When `review` must next look at the license. Only the trigger `apply_schedule` writes this column.
    review_at timestamptz NOT NULL DEFAULT now(),
    -- When the check that gave the present verdict began.
    verified_at timestamptz,
    -- When the latest webhook about the license came.
    webhook_at timestamptz,
    store text COLLATE "C" NOT NULL,
    -- The verdict, or NULL before the first one.
    valid boolean,
    store_status text,
    expires_at timestamptz,
    -- The `grace` setting as it was at the last verdict. NULL means that grace never ends.
    grace interval,
    -- When the store first gave a bare denial of this license while the license was valid. An unexpected bare denial
    -- becomes a verdict only if the store repeats the denial.
    first_denied_at timestamptz,
    -- When the present run of denials began. A valid verdict clears this column.
    denied_since timestamptz,
    override_until timestamptz,
    -- If true, a valid verdict ends the override early. A verdict without entitlements does not, if the license had
    -- entitlements before.
    override_until_valid boolean NOT NULL DEFAULT false,
    override_note text,
    override_entitlements jsonb,
    entitlements jsonb NOT NULL DEFAULT '{}'::jsonb,
    -- The entitlements that the license had before it was denied or lost all its entitlements. The column is NULL again
    -- once the store has restored the license.
    last_valid_entitlements jsonb,
    -- Why the latest check gave no verdict.
    last_error text,
    -- The first part of the text of the store's latest answer, with the license key removed.
    last_answer text,
    -- If true, the next `review` queues a check. That check does not make the license due, so it uses no grace.
    check_wanted boolean NOT NULL DEFAULT false,
    -- After a check without a verdict, the store is not asked about the license again before this time. A forced check
    -- does not wait, and neither does an inbox row whose `next_attempt_at` is at or after this time.
    retry_at timestamptz,
    -- The identity under which the verdict was given. `licenses` has the identity that is wanted.
    client_domain text,
    installation_id text,
    -- When the store last refused the identity that is wanted.
    refused_at timestamptz,
    -- True if the refused identity came from the settings, and not from a request.
    settings_refused boolean NOT NULL DEFAULT false,
    -- When a verdict last differed from the one before.
    changed_at timestamptz,
    -- 'known' once the store has found the key or an import has given it, and 'pasted' until then.
    key_state text NOT NULL DEFAULT 'known'::text,
    product text,
    store_message text,
    -- Set when a scheduled check finds a change that no webhook reported. The value is the time of the last verdict
    -- before that change.
    missed_since timestamptz,
    -- Since when the license has been owed a verdict, because it is new or because a webhook came after its last check
    -- began.
    owed_since timestamptz DEFAULT now(),
    -- When a customer last pasted the key of a license that was not valid, or a registration last asked for a new
    -- identity. A valid verdict about the wanted identity clears this column.
    pasted_at timestamptz,
    -- When this denied license was last picked for a check because of an unmapped event, which is a webhook that
    -- matched no license. Such a webhook may have been about this customer's payment.
    unmapped_at timestamptz,
    -- When the first and the latest check began, in the present run of checks without a verdict.
    failing_since timestamptz,
    failed_at timestamptz,
    -- When `review` last looked at the license. Storing the result of a check clears this column.
    reviewed_at timestamptz,
    -- Copies of three settings, so that the schedule can be derived from this row alone.
    settle interval NOT NULL DEFAULT '00:00:30'::interval,
    backoff_base interval NOT NULL DEFAULT '00:00:30'::interval,
    sweep_interval interval,
    -- True if the verdict is a bare denial that may be the store's fault. `schedule` then plans further checks.
    denial_doubted boolean NOT NULL DEFAULT false,
    -- True if the `expires_at` that the store reports moves on with the clock. `schedule` then plans no check for the
    -- expiry.
    expiry_recedes boolean NOT NULL DEFAULT false,
    -- `due_at` is never earlier than this time. `excuse_gap` sets the column, so that a time in which no instance ran
    -- uses no grace.
    excused_until timestamptz,
    -- When an activation was requested. The column is NULL unless a call to `activate` is still to be made.
    activation_wanted_at timestamptz,
    activation_ended_at timestamptz,
    -- The outcome of the last activation, as the API shows it.
    activation jsonb,
    CONSTRAINT a_verdict_has_a_time CHECK ((valid IS NULL) = (verified_at IS NULL)),
    CONSTRAINT access_pkey PRIMARY KEY (license)
) WITH (fillfactor=85, autovacuum_vacuum_scale_factor=0.05);
CREATE INDEX access_denied_last ON access (store, GREATEST(pasted_at,
CASE
    WHEN last_valid_entitlements IS NOT NULL THEN denied_since
    ELSE NULL::timestamp with time zone
END) DESC NULLS LAST, expires_at DESC NULLS LAST) WHERE NOT valid;
CREATE INDEX access_exceptional ON access (license) WHERE valid IS NOT TRUE OR last_error IS NOT NULL OR override_until
        IS NOT NULL OR due_at < review_at;
CREATE INDEX access_missed ON access (missed_since) WHERE missed_since IS NOT NULL;
CREATE INDEX access_to_review ON access (review_at);

-- Each license's latest call to `activate`. The row is written before the call, so that no request causes two calls.
CREATE TABLE entitled.activations (
    license bigint NOT NULL,
    -- A digest of the key, domain and installation id.
    identity bytea,
    began_at timestamptz,
    result jsonb,
    -- The activation token that the request supplied. The token is deleted once the store has taken the call.
    token text,
    -- Where the customer must approve the activation. The value is deleted once the waiting request has read it, or by
    -- pruning if no request does.
    approval jsonb,
    CONSTRAINT activations_pkey PRIMARY KEY (license)
);
CREATE INDEX activations_with_secrets ON activations (license) WHERE token IS NOT NULL OR approval IS NOT NULL;

-- The `after` of each license's latest change. A new change is logged when the license differs from this state.
CREATE TABLE entitled.announced (
    license bigint NOT NULL,
    state jsonb NOT NULL,
    CONSTRAINT announced_pkey PRIMARY KEY (license)
) WITH (fillfactor=80);

-- What was done, and by whom.
CREATE TABLE entitled.audit (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    store text COLLATE "C",
    license bigint,
    inbox_id bigint,
    action text NOT NULL,
    detail text,
    -- A request sets its actor once for its transaction, so that no statement can forget to record the actor.
    actor text COLLATE "C" DEFAULT NULLIF(current_setting('entitled.actor'::text, true), ''::text),
    CONSTRAINT audit_pkey PRIMARY KEY (id)
);
CREATE INDEX audit_by_action ON audit (action, id) WHERE action <> 'valid'::text;
CREATE INDEX audit_by_actor ON audit (actor, id) WHERE actor IS NOT NULL;
CREATE INDEX audit_by_event ON audit (inbox_id) WHERE inbox_id IS NOT NULL;
CREATE INDEX audit_by_license ON audit (license, id) WHERE license IS NOT NULL;

-- The one row that describes the feed. A transaction must lock this row to give out cursors.
CREATE TABLE entitled.change_feed (
    singleton boolean NOT NULL DEFAULT true,
    -- The newest cursor.
    head bigint NOT NULL DEFAULT 0,
    -- Changes up to this cursor have been deleted.
    pruned_through bigint NOT NULL DEFAULT 0,
    published_at timestamptz,
    -- A fingerprint of this copy of the data, by which `assume_restore` notices a restore. The column keeps its name
    -- because operators' restore scripts set it to 'restored'.
    home text,
    -- Ranges of cursors that may have been given out before a restore. A request with such a cursor gets HTTP 410.
    lost_cursors int8range[] NOT NULL DEFAULT '{}'::int8range[],
    CONSTRAINT change_feed_pkey PRIMARY KEY (singleton),
    CONSTRAINT change_feed_singleton_check CHECK (singleton)
);

-- The feed. Serials commit out of order, so a change gets its `cursor` only after its commit.
CREATE TABLE entitled.change_log (
    serial bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    cursor bigint,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- The `id` in `licenses`.
    id bigint NOT NULL,
    store text NOT NULL,
    license_id bigint,
    subscription_id bigint,
    account text,
    cause text NOT NULL,
    before jsonb NOT NULL,
    -- NULL for a removal.
    after jsonb,
    account_entitled boolean,
    account_event text,
    CONSTRAINT change_log_pkey PRIMARY KEY (serial)
);
CREATE INDEX changes_by_account ON change_log (account, cursor) WHERE account IS NOT NULL AND cursor IS NOT NULL;
CREATE UNIQUE INDEX changes_by_cursor ON change_log (cursor) WHERE cursor IS NOT NULL;
CREATE INDEX changes_unpublished ON change_log (serial) WHERE cursor IS NULL;

-- How many licenses lost and gained access in each hour, for the dashboard's plot.
CREATE TABLE entitled.hourly_access (
    hour timestamptz NOT NULL,
    lost bigint NOT NULL,
    gained bigint NOT NULL,
    CONSTRAINT hourly_access_pkey PRIMARY KEY (hour)
);

-- Traffic, for `status` and the dashboard. Instances write the counts in batches, and a crash loses the last batch.
CREATE TABLE entitled.hourly_activity (
    hour timestamptz NOT NULL,
    store text COLLATE "C" NOT NULL,
    deliveries bigint NOT NULL,
    verdicts bigint NOT NULL,
    CONSTRAINT hourly_activity_pkey PRIMARY KEY (hour, store)
);

-- Which stores each instance serves, and when the instance last reported.
CREATE TABLE entitled.instances (
    id uuid NOT NULL,
    stores text[] NOT NULL,
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false,
    -- The name of the setting for whichever of the instance's certificates expires first.
    certificate_setting text,
    certificate_ends_at timestamptz,
    CONSTRAINT instances_pkey PRIMARY KEY (id)
);

-- Each license's key and account, and the store's ids for the license.
CREATE TABLE entitled.licenses (
    -- Our id. `license_id` and `subscription_id` are the store's.
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    store text COLLATE "C" NOT NULL,
    license_key text NOT NULL,
    -- A digest of the key without case and punctuation. The digest is indexed instead of the key, so that no error from
    -- Postgres quotes a key.
    key_hash bytea NOT NULL,
    license_id bigint,
    subscription_id bigint,
    account text COLLATE "C",
    -- The identity that is wanted. NULL means the store's setting.
    client_domain text,
    installation_id text,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- True if `subscription_id` came only from a renewal webhook. An id from any source may then replace it.
    subscription_from_renewal boolean NOT NULL DEFAULT false,
    -- False for a lifetime license, and NULL if unknown.
    has_subscription boolean,
    -- A key that takes the place of `license_key` once the store calls it valid.
    new_key text,
    new_key_hash bytea,
    new_key_at timestamptz,
    -- An id is confirmed once the store's answer or an import has given it. Until then it is a claim.
    license_id_confirmed boolean NOT NULL DEFAULT false,
    subscription_id_confirmed boolean NOT NULL DEFAULT false,
    -- True if an import gave `new_key`. `license_id` is then confirmed for the new key too.
    new_key_by_import boolean NOT NULL DEFAULT false,
    CONSTRAINT licenses_pkey PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor=0.05);
CREATE INDEX licenses_by_account ON licenses (account, id) WHERE account IS NOT NULL;
CREATE INDEX licenses_by_account_in_any_case ON licenses (lower(account)) WHERE account IS NOT NULL;
CREATE INDEX licenses_by_account_words ON licenses USING gin
        (array_to_tsvector(array_remove(regexp_split_to_array(lower(account), '[^a-z0-9]+'::text), ''::text))) WHERE
        account IS NOT NULL;
CREATE UNIQUE INDEX licenses_by_key ON licenses (key_hash, store);
CREATE INDEX licenses_by_license_id ON licenses (license_id, store) WHERE license_id IS NOT NULL;
CREATE INDEX licenses_by_new_key ON licenses (new_key_hash) WHERE new_key_hash IS NOT NULL;
CREATE INDEX licenses_by_store ON licenses (store, id);
CREATE INDEX licenses_reached_by_account ON licenses (account, store, id) WHERE (subscription_id IS NULL OR
        subscription_from_renewal) AND account IS NOT NULL;
CREATE INDEX licenses_without_license_id ON licenses (store, id) WHERE NOT license_id_confirmed;
CREATE INDEX licenses_without_subscription ON licenses (store, id) WHERE NOT subscription_id_confirmed AND
        has_subscription IS NOT FALSE;

-- The migrations that have been applied.
CREATE TABLE entitled.migrations (
    version integer NOT NULL,
    -- If true, a release that does not know this migration must stop running.
    breaking boolean NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT migrations_pkey PRIMARY KEY (version)
);

-- The history of access. A period is a time in which a customer had the same entitlements and products.
CREATE TABLE entitled.periods (
    -- An account, or ' license N' for a license without one. No account begins with a space.
    customer text COLLATE "C" NOT NULL,
    began_at timestamptz NOT NULL,
    -- NULL while the period lasts.
    ended_at timestamptz,
    -- Equal to `ended_at` if the customer lost access or all entitlements then. NULL if a person ended the period on
    -- purpose, or if the period ended in any other way.
    lost_at timestamptz,
    -- True if the period began before products were recorded. Learning the products then starts no new period.
    products_unknown boolean NOT NULL DEFAULT false,
    -- The licenses that give the access. `entitlements` and `products` are in the same order.
    licenses bigint[] NOT NULL,
    entitlements jsonb NOT NULL,
    products text[] NOT NULL,
    -- The `cause` of the change that ended the period.
    cause text,
    -- The store whose loss alarm counts this customer, if `lost_at` is set.
    lost_in_store text COLLATE "C",
    CONSTRAINT periods_pkey PRIMARY KEY (customer, began_at)
) WITH (fillfactor=85);
CREATE INDEX periods_lost ON periods (lost_at) WHERE lost_at IS NOT NULL;

-- Deliveries that were refused, counted by their reason.
CREATE TABLE entitled.rejections (
    store text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    count bigint NOT NULL,
    last_at timestamptz NOT NULL,
    -- For deliveries to stores that are not configured, the store id that the latest such delivery named.
    named_store text,
    CONSTRAINT rejections_pkey PRIMARY KEY (store, reason)
);

-- When the alert about each lasting condition was last sent, so that only one instance sends each reminder.
CREATE TABLE entitled.reminders (
    store text COLLATE "C" NOT NULL,
    alert text NOT NULL,
    sent_at timestamptz NOT NULL,
    CONSTRAINT reminders_pkey PRIMARY KEY (store, alert)
);

-- When each webhook secret last signed a delivery, which shows when a rotation is over.
CREATE TABLE entitled.secret_uses (
    store text COLLATE "C" NOT NULL,
    -- The name of the secret's file, and a 16-bit fingerprint of the secret.
    secret text NOT NULL,
    last_signed_at timestamptz NOT NULL,
    CONSTRAINT secret_uses_pkey PRIMARY KEY (store, secret)
);

-- What all instances share about a store. The store's settings are in the configuration file.
CREATE TABLE entitled.stores (
    store text COLLATE "C" NOT NULL,
    paused_at timestamptz,
    -- A token bucket: this many calls were left at `budget_at`.
    budget double precision NOT NULL DEFAULT 0,
    budget_at timestamptz NOT NULL DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone,
    last_fault text,
    -- Set while the breaker is open. The next probe is at `probe_at`.
    down_since timestamptz,
    probe_at timestamptz,
    -- True while the store calls every license unknown. The store's bare denials are then not believed.
    denials_unconfirmed boolean NOT NULL DEFAULT false,
    last_webhook_at timestamptz,
    last_verdict_at timestamptz,
    -- Set while the loss alarm is raised, to the time when the first customer whom the alarm counts lost access.
    losing_since timestamptz,
    -- The most customers who were without access at once during this alarm.
    most_lost bigint NOT NULL DEFAULT 0,
    -- Losses of access before this time do not count towards a new alarm, because an earlier alarm covered them.
    losses_after timestamptz,
    -- Until this time the store's bare denials are distrusted, because the store has contradicted itself.
    distrusted_until timestamptz,
    -- When a retry was requested for the store's inbox rows and licenses that are backing off. The column is cleared
    -- once all their backoffs have been ended.
    retry_wanted_at timestamptz,
    -- True if the breaker is open only because the store has asked for fewer calls.
    throttled boolean NOT NULL DEFAULT false,
    -- The calls a second that were allowed at `rate_at`, after a throttle. `allowed_rate` lets the rate climb back.
    rate double precision,
    rate_at timestamptz,
    rate_doubles_in interval,
    CONSTRAINT a_down_store_has_a_probe CHECK ((down_since IS NULL) = (probe_at IS NULL)),
    CONSTRAINT stores_pkey PRIMARY KEY (store)
) WITH (fillfactor=50);

-- The last few subscriptions that were named for a license. A webhook about any of these subscriptions causes a check
-- of the license.
CREATE TABLE entitled.subscriptions (
    license bigint NOT NULL,
    subscription_id bigint NOT NULL,
    named_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    store text COLLATE "C" NOT NULL,
    CONSTRAINT subscriptions_pkey PRIMARY KEY (license, subscription_id)
);
CREATE INDEX subscriptions_by_id ON subscriptions (subscription_id, store, license);

-- For each store, the round of checks that events without a known license have asked for.
CREATE TABLE entitled.unmapped_events (
    store text COLLATE "C" NOT NULL,
    -- No new round begins before this time, which keeps rounds within their budget of calls.
    rests_until timestamptz NOT NULL,
    -- When the next round is due, or NULL if none is owed.
    due_at timestamptz,
    -- The last license that the present round has queued.
    after bigint NOT NULL DEFAULT 0,
    -- When the latest unmapped event of each kind came.
    license_event_at timestamptz,
    subscription_event_at timestamptz,
    -- True once the latest event has been recorded in `access.unmapped_at` of the most recently denied licenses.
    recorded_on_licenses boolean NOT NULL DEFAULT false,
    round_began_at timestamptz,
    -- How many checks the latest round has queued.
    round_calls bigint NOT NULL DEFAULT 0,
    CONSTRAINT unmapped_events_pkey PRIMARY KEY (store)
);

-- The random ids of dashboard sessions that have ended, and of forms that have been sent.
CREATE TABLE entitled.used_nonces (
    id uuid NOT NULL,
    -- When the row may be deleted.
    until timestamptz NOT NULL,
    -- The result of a form, which is shown if the same form is sent again.
    result text,
    CONSTRAINT used_nonces_pkey PRIMARY KEY (id)
);

-- The only durable source of work: deliveries, and the checks that the daemon asks for itself.
CREATE TABLE entitled.webhook_inbox (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    -- The store whose secret signed the delivery. The payload has no say in which store that is.
    trusted_store_id text COLLATE "C" NOT NULL,
    event_id uuid NOT NULL DEFAULT gen_random_uuid(),
    event_type text NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}'::jsonb,
    status text NOT NULL DEFAULT 'pending'::text,
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    created_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    processed_at timestamptz,
    last_error text,
    -- 'webhook', or why the daemon asked for the check.
    source text NOT NULL DEFAULT 'webhook'::text,
    -- True if nobody is waiting for this row. The row then gives way to urgent rows.
    background boolean NOT NULL DEFAULT false,
    -- 'license' or 'subscription' if `target_id` is the store's id, and 'own' if it is our id of a license.
    target_kind text COLLATE "C",
    target_id bigint,
    -- If true, a denial is believed without a probe.
    forced boolean NOT NULL DEFAULT false,
    -- The id as it was sent, if a different event already had that id.
    reused_event_id uuid,
    -- How the row ended, once it is done.
    outcome text,
    -- Finishing a leased row or renewing its lease needs this token, so that a former holder can do neither.
    lease_token uuid,
    lease_expires_at timestamptz,
    -- Rows are claimed in this order.
    deadline timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- True once the webhook has been recorded in `access.webhook_at` of its licenses. A row that is not a webhook
    -- starts as true.
    recorded_on_licenses boolean NOT NULL DEFAULT false,
    CONSTRAINT one_row_per_event UNIQUE (trusted_store_id, event_id),
    CONSTRAINT status_matches_lease_and_end CHECK ((status = ANY (ARRAY['pending'::text, 'processing'::text,
        'done'::text, 'failed'::text])) AND (lease_token IS NOT NULL) = (status = 'processing'::text) AND (processed_at
        IS NOT NULL) = (status = 'done'::text)) NOT VALID,
    CONSTRAINT webhook_inbox_pkey PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor=0, autovacuum_vacuum_threshold=100000, autovacuum_analyze_scale_factor=0.02,
        vacuum_index_cleanup=on, fillfactor=65);
CREATE INDEX inbox_done ON webhook_inbox (background, processed_at) WHERE status = 'done'::text;
CREATE INDEX inbox_done_by_license ON webhook_inbox ("left"(payload #>> '{data,license_id}'::text[], 20) COLLATE "C")
        WHERE status = 'done'::text AND (payload #>> '{data,license_id}'::text[]) IS NOT NULL;
CREATE INDEX inbox_done_by_order ON webhook_inbox ("left"(payload #>> '{data,order_id}'::text[], 20) COLLATE "C") WHERE
        status = 'done'::text AND (payload #>> '{data,order_id}'::text[]) IS NOT NULL;
CREATE INDEX inbox_done_by_own ON webhook_inbox (target_id) WHERE status = 'done'::text AND target_kind = 'own'::text
        AND NOT background;
CREATE INDEX inbox_done_by_subscription ON webhook_inbox ("left"(payload #>> '{data,subscription_id}'::text[], 20)
        COLLATE "C") WHERE status = 'done'::text AND (payload #>> '{data,subscription_id}'::text[]) IS NOT NULL;
CREATE INDEX inbox_failed ON webhook_inbox (id) WHERE status = 'failed'::text;
CREATE INDEX inbox_leased ON webhook_inbox (lease_expires_at) WHERE status = 'processing'::text;
CREATE INDEX inbox_pending ON webhook_inbox (trusted_store_id, background, deadline, next_attempt_at) WHERE status =
        'pending'::text;
CREATE INDEX inbox_unfinished ON webhook_inbox (recorded_on_licenses, created_at) WHERE processed_at IS NULL OR NOT
        recorded_on_licenses;
CREATE INDEX inbox_unfinished_by_own ON webhook_inbox (target_id) WHERE outcome IS NULL AND target_kind = 'own'::text;

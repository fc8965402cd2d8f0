-- Today's tables, for reading. Nothing runs this file: a test generates its statements from a migrated database, and
-- keeps its comments. The views and functions are in routines/.

-- What decides a license's access: its verdict, its override, and the facts from which its next check is derived. It is
-- apart from `licenses` so that a verdict writes few indexes. Whoever changes a license locks this row first.
CREATE TABLE entitled.access (
    -- The `id` in `licenses`.
    license bigint NOT NULL,
    -- Counts changes of the key, domain or installation id. An answer to a call of an earlier generation is discarded.
    generation integer NOT NULL DEFAULT 0,
    -- From when the license is owed a verdict. Grace runs from then. Only the trigger `apply_schedule` writes it.
    due_at timestamptz NOT NULL DEFAULT now(),
    -- When `review` must next look at the license. Only the trigger `apply_schedule` writes it.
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
    -- The setting as it was at the last verdict. NULL is forever.
    grace interval,
    -- When a bare denial of a valid license was first heard. Such a denial counts once the store repeats it.
    first_denied_at timestamptz,
    -- The first denial since the license was last valid.
    denied_since timestamptz,
    override_until timestamptz,
    -- The override also ends when the store gives the license its access.
    override_until_valid boolean NOT NULL DEFAULT false,
    override_note text,
    override_entitlements jsonb,
    entitlements jsonb NOT NULL DEFAULT '{}'::jsonb,
    -- Kept while the license is denied, or has lost all its entitlements.
    last_valid_entitlements jsonb,
    -- Why the latest check gave no verdict.
    last_error text,
    -- The start of the store's latest answer, without the key.
    last_answer text,
    -- The license gets one more check, which starts no grace.
    check_wanted boolean NOT NULL DEFAULT false,
    -- The license is not checked again before this time, except for an event that comes later.
    retry_at timestamptz,
    -- The identity under which the verdict was given. `licenses` has the identity that is wanted.
    client_domain text,
    installation_id text,
    -- When the store last refused the identity that is wanted.
    refused_at timestamptz,
    -- The refused identity came from the settings, and not from a request.
    settings_refused boolean NOT NULL DEFAULT false,
    -- When a verdict last differed from the one before.
    changed_at timestamptz,
    -- 'known' once the store has found the key or an import has given it, and 'pasted' until then.
    key_state text NOT NULL DEFAULT 'known'::text,
    product text,
    store_message text,
    -- A sweep found a change that a webhook should have told. This is the time of the verdict before it.
    missed_since timestamptz,
    -- Since when a verdict has been owed for a new license or an unanswered webhook.
    owed_since timestamptz DEFAULT now(),
    -- When a customer pasted a key that the store has not yet called valid.
    pasted_at timestamptz,
    -- When an unmapped event came that may have been this customer's payment.
    unmapped_at timestamptz,
    -- The first and the latest of a run of checks without a verdict.
    failing_since timestamptz,
    failed_at timestamptz,
    -- When `review` last looked at the license since its last answer.
    reviewed_at timestamptz,
    -- Copies of three settings, so that the schedule can be derived from this row alone.
    settle interval NOT NULL DEFAULT '00:00:30'::interval,
    backoff_base interval NOT NULL DEFAULT '00:00:30'::interval,
    sweep_interval interval,
    -- The denial came while the store was not trusted to find keys, so it is followed up.
    denial_doubted boolean NOT NULL DEFAULT false,
    -- The store's expiry follows the clock, so it is no reason for a check.
    expiry_recedes boolean NOT NULL DEFAULT false,
    -- Being due before this time uses no grace, because no instance ran.
    excused_until timestamptz,
    -- Set while an activation is owed.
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

-- Each license's latest call to `activate`. The row is written before the call, so that no request causes two.
CREATE TABLE entitled.activations (
    license bigint NOT NULL,
    -- A digest of the key, domain and installation id.
    identity bytea,
    began_at timestamptz,
    result jsonb,
    -- The token that the request gave for the call. It is deleted once it has been used.
    token text,
    -- Where the customer must approve the activation. It is kept only until the waiting request takes it.
    approval jsonb,
    CONSTRAINT activations_pkey PRIMARY KEY (license)
);
CREATE INDEX activations_with_secrets ON activations (license) WHERE token IS NOT NULL OR approval IS NOT NULL;

-- The `after` of each license's latest change. A new change is logged when the license differs from it.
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
    -- A request sets its actor once for its transaction, so that no statement can forget it.
    actor text COLLATE "C" DEFAULT NULLIF(current_setting('entitled.actor'::text, true), ''::text),
    CONSTRAINT audit_pkey PRIMARY KEY (id)
);
CREATE INDEX audit_by_action ON audit (action, id) WHERE action <> 'valid'::text;
CREATE INDEX audit_by_actor ON audit (actor, id) WHERE actor IS NOT NULL;
CREATE INDEX audit_by_event ON audit (inbox_id) WHERE inbox_id IS NOT NULL;
CREATE INDEX audit_by_license ON audit (license, id) WHERE license IS NOT NULL;

-- The one row that describes the feed. A transaction must hold its lock to give out cursors.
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
    -- Ranges that an earlier copy of the data may have given out. A cursor in one of them gets 410.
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

-- Traffic, for `status` and the dashboard. Instances write it in batches, and a crash loses the last batch.
CREATE TABLE entitled.hourly_activity (
    hour timestamptz NOT NULL,
    store text COLLATE "C" NOT NULL,
    deliveries bigint NOT NULL,
    verdicts bigint NOT NULL,
    CONSTRAINT hourly_activity_pkey PRIMARY KEY (hour, store)
);

-- Which stores each instance serves, and when it last reported.
CREATE TABLE entitled.instances (
    id uuid NOT NULL,
    stores text[] NOT NULL,
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false,
    -- The setting that names the instance's certificate which ends first.
    certificate_setting text,
    certificate_ends_at timestamptz,
    CONSTRAINT instances_pkey PRIMARY KEY (id)
);

-- Who has which key, and the store's ids for it.
CREATE TABLE entitled.licenses (
    -- Our id. `license_id` and `subscription_id` are the store's.
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    store text COLLATE "C" NOT NULL,
    license_key text NOT NULL,
    -- A digest of the key without case and punctuation. It is indexed in the key's place, so that no error quotes a
    -- key.
    key_hash bytea NOT NULL,
    license_id bigint,
    subscription_id bigint,
    account text COLLATE "C",
    -- The identity that is wanted. NULL means the store's setting.
    client_domain text,
    installation_id text,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- The subscription was only learned from a renewal's webhook, so any other may take its place.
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
    -- An import gave `new_key`, so `license_id` is confirmed for that key too.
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
    -- The release before this migration must stop running.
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
    -- Equal to `ended_at` if the end was a loss, and not something that a person did on purpose.
    lost_at timestamptz,
    -- The period began before products were recorded, so learning them is no change.
    products_unknown boolean NOT NULL DEFAULT false,
    -- The licenses that give the access. `entitlements` and `products` are in the same order.
    licenses bigint[] NOT NULL,
    entitlements jsonb NOT NULL,
    products text[] NOT NULL,
    -- The `cause` of the change that ended the period.
    cause text,
    -- The store whose loss alarm counts the loss.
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
    -- The latest id under which a delivery came for a store that is not configured.
    named_store text,
    CONSTRAINT rejections_pkey PRIMARY KEY (store, reason)
);

-- When each lasting condition was last told, so that only one instance tells it.
CREATE TABLE entitled.reminders (
    store text COLLATE "C" NOT NULL,
    alert text NOT NULL,
    sent_at timestamptz NOT NULL,
    CONSTRAINT reminders_pkey PRIMARY KEY (store, alert)
);

-- When each webhook secret last signed a delivery, which shows when a rotation is over.
CREATE TABLE entitled.secret_uses (
    store text COLLATE "C" NOT NULL,
    -- The file's name and a 16-bit fingerprint.
    secret text NOT NULL,
    last_signed_at timestamptz NOT NULL,
    CONSTRAINT secret_uses_pkey PRIMARY KEY (store, secret)
);

-- What all instances share about a store. Its settings are in the configuration file.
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
    -- The store calls every license unknown, so its bare denials are not believed.
    denials_unconfirmed boolean NOT NULL DEFAULT false,
    last_webhook_at timestamptz,
    last_verdict_at timestamptz,
    -- Set while the loss alarm is raised, to the time of the first loss that it counts.
    losing_since timestamptz,
    -- The most customers who were out at once during this alarm.
    most_lost bigint NOT NULL DEFAULT 0,
    -- Earlier losses belong to an alarm that has ended.
    losses_after timestamptz,
    -- The store has contradicted itself, so until then its bare denials are no verdict.
    distrusted_until timestamptz,
    -- Set until everything that is backing off at the store has been made due.
    retry_wanted_at timestamptz,
    -- The breaker is open only because the store has asked for fewer calls.
    throttled boolean NOT NULL DEFAULT false,
    -- The calls a second that were allowed at `rate_at`, after a throttle. `allowed_rate` lets it climb back.
    rate double precision,
    rate_at timestamptz,
    rate_doubles_in interval,
    CONSTRAINT a_down_store_has_a_probe CHECK ((down_since IS NULL) = (probe_at IS NULL)),
    CONSTRAINT stores_pkey PRIMARY KEY (store)
) WITH (fillfactor=50);

-- The last few subscriptions that were named for a license. An event of any of them reaches it.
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
    -- The licenses that were denied last have been told of the latest event.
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
    -- What came of a form, to show if it is sent again.
    result text,
    CONSTRAINT used_nonces_pkey PRIMARY KEY (id)
);

-- The only durable source of work: deliveries, and the checks that the daemon asks for itself.
CREATE TABLE entitled.webhook_inbox (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    -- The store whose secret signed the delivery. Nothing in the payload decides it.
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
    -- Nobody is waiting for this row, so it gives way to other rows.
    background boolean NOT NULL DEFAULT false,
    -- 'license' or 'subscription' if `target_id` is the store's id, and 'own' if it is our id of a license.
    target_kind text COLLATE "C",
    target_id bigint,
    -- A denial is believed without a probe.
    forced boolean NOT NULL DEFAULT false,
    -- The id as it was sent, if a different event already had that id.
    reused_event_id uuid,
    -- How the row ended, once it is done.
    outcome text,
    -- Every change to a leased row must name this token, so that a former holder can change nothing.
    lease_token uuid,
    lease_expires_at timestamptz,
    -- Rows are claimed in this order.
    deadline timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- The row's licenses have been told of it, or it is no webhook.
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

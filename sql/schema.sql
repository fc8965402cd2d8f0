-- This file shows the current tables. It is documentation, and is never run. A test generates the SQL statements from a
-- migrated database, and preserves the comments that are written here. The views and functions are in routines/.

-- Holds what decides a license's access: its verdict, its override, and the facts from which its next check is
-- scheduled. The table is separate from `licenses` so that storing a verdict updates few indexes. A transaction that
-- changes a license must first lock the license's row in this table.
CREATE TABLE entitled.access (
    -- The `id` in `licenses`.
    license bigint NOT NULL,
    -- Goes up by one when a registration asks for a new key, domain or installation id, and when the license switches
    -- to one. If the number changes during a check, that check's verdict or error is not stored.
    generation integer NOT NULL DEFAULT 0,
    -- When the license becomes due, which is also when its grace starts. Only the trigger `apply_schedule` writes this
    -- column.
    due_at timestamptz NOT NULL DEFAULT now(),
    -- When the function `review` must next look at the license, to queue a check or to record the end of its grace or
    -- override. Only the trigger `apply_schedule` writes this column.
    review_at timestamptz NOT NULL DEFAULT now(),
    -- When the check that gave the present verdict began.
    verified_at timestamptz,
    -- When the latest webhook that names the license came.
    webhook_at timestamptz,
    store text COLLATE "C" NOT NULL,
    -- The verdict: true for valid, false for denied, and NULL if the license has had no verdict yet.
    valid boolean,
    store_status text,
    expires_at timestamptz,
    -- The `grace` setting as it was at the last verdict. NULL means that grace never ends.
    grace interval,
    -- When the store first gave a bare denial of this license while the license was valid. A denial does not count if a
    -- probe then finds that the store is down. A background check believes an unexpected bare denial only if that
    -- denial comes at least one `settle` after this time. Any verdict other than a bare denial clears the column.
    first_denied_at timestamptz,
    -- When the license was first denied since its last valid verdict, or first denied at all if it was never valid. A
    -- valid verdict clears this column.
    denied_since timestamptz,
    override_until timestamptz,
    -- If true, a valid verdict ends the override. But if the customer is expected to get entitlements back (see `owed`
    -- in `judge_verdicts`), only a valid verdict with some entitlements ends the override.
    override_until_valid boolean NOT NULL DEFAULT false,
    override_note text,
    override_entitlements jsonb,
    entitlements jsonb NOT NULL DEFAULT '{}'::jsonb,
    -- The entitlements that the customer is expected to get back. Normally these are what the license had before it was
    -- denied or lost all its entitlements. They can also come from an override with `override_until_valid`, if the
    -- license's first valid verdict has no entitlements. A valid verdict with some entitlements sets the column to
    -- NULL. If the column holds `{}`, any valid verdict does so.
    last_valid_entitlements jsonb,
    -- Why the latest check gave no verdict, or NULL if it gave one.
    last_error text,
    -- The first part of the text of the store's latest answer to a check of this license, with the license key removed.
    last_answer text,
    -- If true, the function `review` queues a check of this license as soon as it can. Asking for a check in this way
    -- does not make the license due, so it does not start the license's grace.
    check_wanted boolean NOT NULL DEFAULT false,
    -- After a failed call, this is when the store's `Retry-After` ends, or when the call began if there was no such
    -- header. The schedule plans no check before this time. An inbox row whose `next_attempt_at` is before this time
    -- reuses the failure instead of calling the store. A forced check ignores the column.
    retry_at timestamptz,
    -- The domain and installation id that were sent in the call that gave the verdict. The columns of the same names in
    -- `licenses` hold the values that the license is meant to use, which the store may not have accepted yet.
    client_domain text,
    installation_id text,
    -- When the store last refused the new identity (key, domain or installation id) that the license is meant to switch
    -- to.
    refused_at timestamptz,
    -- True if the identity that the store refused came from the store's settings in the configuration file, and not
    -- from a request about this license.
    settings_refused boolean NOT NULL DEFAULT false,
    -- When a verdict last differed from the one before.
    changed_at timestamptz,
    -- 'pasted' for a key that a customer entered and that the store has never found. 'known' once the store has found
    -- the key, or if the key came from an import.
    key_state text NOT NULL DEFAULT 'known'::text,
    product text,
    store_message text,
    -- Set when a sweep, or the check at a license's expiry, is the first to find a renewal or a denial, which suggests
    -- that a webhook was lost. The denials `expired` and `other_product` do not count. The value is the time of the
    -- verdict before that check. A later verdict clears the column once `changed_at` is 30 days old.
    missed_since timestamptz,
    -- Set while the license needs a verdict because it is new, or because a webhook came after `verified_at`. Otherwise
    -- NULL. The value is when the license became due, which is before the webhook if the license was already due.
    owed_since timestamptz DEFAULT now(),
    -- When a customer last pasted the key while the license was not valid, or when a registration last asked for a new
    -- identity. The column is cleared when the store calls the license valid under the requested identity.
    pasted_at timestamptz,
    -- When this denied license was last picked for a check because a webhook matched no license (an "unmapped event").
    -- The license is picked because that webhook may have been about this customer's payment.
    unmapped_at timestamptz,
    -- While checks keep ending without a verdict, `failing_since` is when the first of those checks began, and
    -- `failed_at` is when the latest began. A verdict clears both columns. `retry_backed_off.sql` clears
    -- `failing_since` alone, to restart the backoff.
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
    -- True if the last two verdicts had different values of `expires_at`, each already past or less than one `settle`
    -- ahead. That happens if a store always reports an expiry date of about "now". `schedule` then plans no check for
    -- the expiry.
    expiry_recedes boolean NOT NULL DEFAULT false,
    -- `due_at`, the start of grace, is never earlier than this time. `excuse_gap` sets the column after a gap, so that
    -- the time in which no instance ran does not use up the license's grace.
    excused_until timestamptz,
    -- When someone asked for the license to be activated at the store, or NULL if no such request is waiting. The
    -- column is cleared when the call to the store's `activate` endpoint begins, or when no call turns out to be
    -- needed.
    activation_wanted_at timestamptz,
    activation_ended_at timestamptz,
    -- The outcome of the last activation, in the API's JSON format.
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

-- Each license's latest call to the store's `activate` endpoint. The row is written before the call is made, so that
-- the call is not repeated after a crash or by another instance.
CREATE TABLE entitled.activations (
    license bigint NOT NULL,
    -- A digest of the key, domain and installation id.
    identity bytea,
    began_at timestamptz,
    result jsonb,
    -- The activation token that came with the request to activate. The token is deleted after the call that sent it. If
    -- the store did not process that call, the token is kept for the next try. If no call needs the token, pruning
    -- deletes it.
    token text,
    -- If the store wants the customer to approve the activation, this says where the customer must go to do so. The
    -- value is deleted once the API request that asked for the activation has read it. If no request reads the value,
    -- pruning deletes it.
    approval jsonb,
    CONSTRAINT activations_pkey PRIMARY KEY (license)
);
CREATE INDEX activations_with_secrets ON activations (license) WHERE token IS NOT NULL OR approval IS NOT NULL;

-- The state of each license as the feed last reported it, which is the `after` of the license's latest change. A new
-- change is logged when the license's current state differs from this state.
CREATE TABLE entitled.announced (
    license bigint NOT NULL,
    state jsonb NOT NULL,
    CONSTRAINT announced_pkey PRIMARY KEY (license)
) WITH (fillfactor=80);

-- The audit trail, which records what was done and who did it.
CREATE TABLE entitled.audit (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    store text COLLATE "C",
    license bigint,
    inbox_id bigint,
    action text NOT NULL,
    detail text,
    -- Who did the action. A request sets `entitled.actor` once for its whole transaction, and this default copies the
    -- value, so no statement can forget to record the actor.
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
    -- A fingerprint of this copy of the database. If the stored value differs from the current fingerprint,
    -- `assume_restore` assumes that the database may have been restored from a backup. Do not rename the column:
    -- operators' restore scripts set it to 'restored' to mark a restore as certain.
    home text,
    -- Ranges of cursors that may have been given out after a backup was taken, and were lost when that backup was
    -- restored. A request with a cursor in these ranges gets HTTP 410.
    lost_cursors int8range[] NOT NULL DEFAULT '{}'::int8range[],
    CONSTRAINT change_feed_pkey PRIMARY KEY (singleton),
    CONSTRAINT change_feed_singleton_check CHECK (singleton)
);

-- The feed, with one row for each change. Transactions can commit out of `serial` order, so a reader who followed
-- `serial` could skip a change. Readers follow `cursor` instead, which `publish` assigns after the change has
-- committed.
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
    -- The license's state after the change, or NULL if the license was removed.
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

-- How many webhook deliveries and verdicts each store had in each hour, for `status` and the dashboard. Instances count
-- in memory and write the counts in batches, so a crash loses the counts that were not yet written.
CREATE TABLE entitled.hourly_activity (
    hour timestamptz NOT NULL,
    store text COLLATE "C" NOT NULL,
    deliveries bigint NOT NULL,
    verdicts bigint NOT NULL,
    CONSTRAINT hourly_activity_pkey PRIMARY KEY (hour, store)
);

-- Which stores each instance is configured for, and when the instance last recorded that it was running.
CREATE TABLE entitled.instances (
    id uuid NOT NULL,
    stores text[] NOT NULL,
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false,
    -- The name of the setting that configures the instance's TLS certificate. If the instance has several certificates,
    -- this is the setting for the certificate that expires first.
    certificate_setting text,
    certificate_ends_at timestamptz,
    CONSTRAINT instances_pkey PRIMARY KEY (id)
);

-- Each license's key and account, and the store's ids for the license.
CREATE TABLE entitled.licenses (
    -- The id that entitled gives the license. `license_id` and `subscription_id` are ids that the store gives.
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    store text COLLATE "C" NOT NULL,
    license_key text NOT NULL,
    -- A digest of the key, normally computed with case and punctuation ignored. The unique index is on the digest and
    -- not on the key, because Postgres quotes the indexed value in errors such as a unique violation, and keys are
    -- secret.
    key_hash bytea NOT NULL,
    license_id bigint,
    subscription_id bigint,
    account text COLLATE "C",
    -- The domain and installation id that the license is meant to use, which the store may not have accepted yet. NULL
    -- means that the value from the store's settings is used.
    client_domain text,
    installation_id text,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- True if `subscription_id` came only from a renewal webhook. Such an id is uncertain, because a staging copy of
    -- the store can send renewals too. A subscription id from any source may therefore replace it.
    subscription_from_renewal boolean NOT NULL DEFAULT false,
    -- True if the license belongs to a subscription, false for a lifetime license, and NULL if that is unknown.
    has_subscription boolean,
    -- A key that takes the place of `license_key` once the store calls it valid. The key is tried for seven days from
    -- `new_key_at`.
    new_key text,
    new_key_hash bytea,
    new_key_at timestamptz,
    -- An id is confirmed once the store's answer or an import has given it, unless the import marks it as unconfirmed.
    -- Any other id is a claim. Replacing the key makes both ids claims again, unless the new key came from an import.
    license_id_confirmed boolean NOT NULL DEFAULT false,
    subscription_id_confirmed boolean NOT NULL DEFAULT false,
    -- True if `new_key` came from an import. `license_id` then counts as confirmed once `new_key` has replaced the old
    -- key.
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
    -- If true, an older release of entitled that does not have this migration must stop running against this database.
    breaking boolean NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT migrations_pkey PRIMARY KEY (version)
);

-- The history of access. A period is a time in which a customer had access with the same entitlements and products.
CREATE TABLE entitled.periods (
    -- The account's name, or ' license N' for a license that has no account. No account's name begins with a space, so
    -- the two forms cannot collide.
    customer text COLLATE "C" NOT NULL,
    began_at timestamptz NOT NULL,
    -- NULL while the period lasts.
    ended_at timestamptz,
    -- Equal to `ended_at` if the period ended in a loss, and otherwise NULL. A loss means that the customer lost access
    -- or all entitlements. It is not a loss if a person ended the period on purpose.
    lost_at timestamptz,
    -- True if the period began before entitled recorded products, and its products are still not all known. Learning
    -- those products starts no new period.
    products_unknown boolean NOT NULL DEFAULT false,
    -- The licenses that give the access. `entitlements` and `products` have one element for each of these licenses, in
    -- the same order.
    licenses bigint[] NOT NULL,
    entitlements jsonb NOT NULL,
    products text[] NOT NULL,
    -- The `cause` of the change that ended the period.
    cause text,
    -- If `lost_at` is set, the store at which the customer lost access. The customer counts towards that store's loss
    -- alarm, which warns when many customers lose access.
    lost_in_store text COLLATE "C",
    CONSTRAINT periods_pkey PRIMARY KEY (customer, began_at)
) WITH (fillfactor=85);
CREATE INDEX periods_lost ON periods (lost_at) WHERE lost_at IS NOT NULL;

-- Counts the webhook deliveries that entitled refused, for each store and reason.
CREATE TABLE entitled.rejections (
    store text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    count bigint NOT NULL,
    last_at timestamptz NOT NULL,
    -- Set only in the row that counts deliveries addressed to a store that is not configured. The value is the latest
    -- well-formed store id that such a delivery was addressed to. Deliveries without a signature do not set it.
    named_store text,
    CONSTRAINT rejections_pkey PRIMARY KEY (store, reason)
);

-- When each repeating alert, such as `grace_ending`, was last sent for each store. All instances share this table, so
-- only one instance sends each repetition.
CREATE TABLE entitled.reminders (
    store text COLLATE "C" NOT NULL,
    alert text NOT NULL,
    sent_at timestamptz NOT NULL,
    CONSTRAINT reminders_pkey PRIMARY KEY (store, alert)
);

-- When each webhook secret last signed a delivery. While a secret is being replaced, this shows whether the store still
-- uses the old secret.
CREATE TABLE entitled.secret_uses (
    store text COLLATE "C" NOT NULL,
    -- The name of the secret's file, and a 16-bit fingerprint of the secret.
    secret text NOT NULL,
    last_signed_at timestamptz NOT NULL,
    CONSTRAINT secret_uses_pkey PRIMARY KEY (store, secret)
);

-- Each store's state, such as its rate limit and its breaker. All instances share this state. The store's settings are
-- not here, but in the configuration file.
CREATE TABLE entitled.stores (
    store text COLLATE "C" NOT NULL,
    paused_at timestamptz,
    -- The token bucket that limits calls to the store. `budget` is how many calls were left in the bucket at
    -- `budget_at`.
    budget double precision NOT NULL DEFAULT 0,
    budget_at timestamptz NOT NULL DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone,
    last_fault text,
    -- Set while the breaker is open. Ordinary checks then wait, and the next probe is at `probe_at`. But if
    -- `denials_unconfirmed` is true, checks go on, because the store still answers.
    down_since timestamptz,
    probe_at timestamptz,
    -- True while the store seems to call every license unknown, because it did so for each license of a probe. Its
    -- unexpected bare denials of valid licenses are then not believed.
    denials_unconfirmed boolean NOT NULL DEFAULT false,
    last_webhook_at timestamptz,
    last_verdict_at timestamptz,
    -- NULL unless the store's loss alarm is on, which warns that many customers have lost access. The value is when the
    -- first of those customers lost access.
    losing_since timestamptz,
    -- The highest number of customers that the current loss alarm has counted as being without access at the same time.
    most_lost bigint NOT NULL DEFAULT 0,
    -- When the previous loss alarm ended or was acknowledged. Customers who lost access before this time do not count
    -- towards a new alarm.
    losses_after timestamptz,
    -- Until this time, a bare denial takes no access away, unless it was expected, as in a forced check. The column is
    -- set when the store contradicts itself, by calling a license unknown and soon afterwards valid.
    distrusted_until timestamptz,
    -- When an immediate retry was requested for this store. The retry ends the backoff of every inbox row and license
    -- that is waiting after a failed check. The column is cleared once all of those backoffs have been ended.
    retry_wanted_at timestamptz,
    -- True if the breaker is open only because the store has asked for fewer calls.
    throttled boolean NOT NULL DEFAULT false,
    -- The lowered rate, in calls per second, after the store asked for fewer calls. `allowed_rate` computes the current
    -- rate, which climbs back from this value as time passes after `rate_at`.
    rate double precision,
    rate_at timestamptz,
    rate_doubles_in interval,
    CONSTRAINT a_down_store_has_a_probe CHECK ((down_since IS NULL) = (probe_at IS NULL)),
    CONSTRAINT stores_pkey PRIMARY KEY (store)
) WITH (fillfactor=50);

-- The last few subscription ids that have been reported for each license, whether or not they are confirmed. A webhook
-- about any of these subscriptions causes a check of the license.
CREATE TABLE entitled.subscriptions (
    license bigint NOT NULL,
    subscription_id bigint NOT NULL,
    named_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    store text COLLATE "C" NOT NULL,
    CONSTRAINT subscriptions_pkey PRIMARY KEY (license, subscription_id)
);
CREATE INDEX subscriptions_by_id ON subscriptions (subscription_id, store, license);

-- An "unmapped event" is a webhook that is not known to match a license (see `is_mapped.sql`). It may be about any
-- license that lacks a confirmed id of the kind that the webhook names, so those licenses are all checked, in one pass
-- that is called a "round". This table holds the state of each store's round.
CREATE TABLE entitled.unmapped_events (
    store text COLLATE "C" NOT NULL,
    -- No new round of checks begins before this time. The wait limits how many calls the rounds make to the store.
    rests_until timestamptz NOT NULL,
    -- When the next round of checks is to begin, or the current round is to continue. NULL if no unmapped event is
    -- waiting for a round.
    due_at timestamptz,
    -- The id of the last license that the current round has looked at, or 0 between rounds. The round continues after
    -- this id.
    after bigint NOT NULL DEFAULT 0,
    -- When a webhook about a license was last found to be unmapped, and the same for a webhook about a subscription.
    license_event_at timestamptz,
    subscription_event_at timestamptz,
    -- True once the latest unmapped event (a webhook that matched no license) has been recorded in
    -- `access.unmapped_at`. It is recorded on up to ten recently denied licenses that lack a confirmed id, so that
    -- those licenses are checked without waiting for a round.
    recorded_on_licenses boolean NOT NULL DEFAULT false,
    round_began_at timestamptz,
    -- How many checks the latest round has queued.
    round_calls bigint NOT NULL DEFAULT 0,
    CONSTRAINT unmapped_events_pkey PRIMARY KEY (store)
);

-- The random ids of dashboard sessions that have ended, and of dashboard forms that have been submitted. An id that is
-- listed here cannot be used a second time.
CREATE TABLE entitled.used_nonces (
    id uuid NOT NULL,
    -- When the row may be deleted.
    until timestamptz NOT NULL,
    -- The result of a form, which is shown if the same form is sent again.
    result text,
    CONSTRAINT used_nonces_pkey PRIMARY KEY (id)
);

-- The inbox, which is the only durable queue of work. Each row is a webhook, or a check that entitled or a person has
-- asked for.
CREATE TABLE entitled.webhook_inbox (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    -- The store that the row belongs to. For a webhook, this is the store whose secret signed the delivery, and the
    -- payload has no say in it.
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
    -- What caused the row: 'webhook', or the reason for a check that was asked for, such as 'sweep' or 'manual'.
    source text NOT NULL DEFAULT 'webhook'::text,
    -- True for a scheduled check, such as a sweep, and for checks that were requested in bulk. The other rows are
    -- called urgent, and their checks have priority.
    background boolean NOT NULL DEFAULT false,
    -- Says what `target_id` is: our own id of a license ('own'), the store's id of a license ('license'), or the
    -- store's id of a subscription ('subscription').
    target_kind text COLLATE "C",
    target_id bigint,
    -- If true, the check is made even while the store is down, and a denial is believed without a probe.
    forced boolean NOT NULL DEFAULT false,
    -- Set if the store sent this event under an id that a different event already had. This column then holds the id
    -- that was sent, and `event_id` holds a substitute.
    reused_event_id uuid,
    -- How the row ended, once it is done.
    outcome text,
    -- A random token that is set each time the row is claimed. Finishing the row or renewing its lease requires the
    -- current token, so a task that has lost its lease can do neither.
    lease_token uuid,
    lease_expires_at timestamptz,
    -- The row's place in its queue, where the earliest is claimed first. Each store has one queue of urgent rows and
    -- one of background rows.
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

LOCK TABLE entitled.webhook_inbox, entitled.licenses, entitled.stores;

-- Backends build on this view and hold grants on it, so it stays while what lies under it goes.
CREATE OR REPLACE VIEW entitled.entitlements AS
SELECT NULL::bigint AS id, NULL::text COLLATE "C" AS store, NULL::bigint AS license_id, NULL::bigint AS subscription_id,
    NULL::text COLLATE "C" AS account, NULL::boolean AS entitled, NULL::text AS reason,
    NULL::timestamptz AS entitled_until, NULL::text AS store_status, NULL::timestamptz AS expires_at,
    NULL::jsonb AS entitlements, NULL::timestamptz AS verified_at, NULL::boolean AS stale;

DROP TRIGGER announce_removal ON entitled.licenses;
DROP FUNCTION entitled.states_of, entitled.claim_rows, entitled.take_permits, entitled.targets, entitled.announce;
DROP VIEW entitled.license_states;

-- What decides a license's access, one row for each. It stands apart from `licenses` so that a
-- verdict writes two indexes. Whoever changes a license locks this row first.
CREATE TABLE entitled.access (
    license bigint NOT NULL,
    generation integer NOT NULL DEFAULT 0, -- counts changes of identity, which void an answer in flight
    ids_version integer NOT NULL DEFAULT 0, -- counts new ids, after which an answer in flight is not enough

    -- The one time of its next scheduled check. Only a verdict moves it later.
    next_check_at timestamptz NOT NULL DEFAULT now(),
    -- Time alone cannot concern the license before this. It is past `next_check_at` while that check is queued.
    review_at timestamptz NOT NULL DEFAULT now(),
    verified_at timestamptz, -- when the verdict's check began
    webhook_at timestamptz, -- when the latest webhook about it came
    webhook bigint, -- and that webhook's row
    next_check_source text NOT NULL DEFAULT 'sweep',

    store text COLLATE "C" NOT NULL,
    -- Any other license is stale only once it is due for review or has an old event. A column, so that it has statistics.
    unsettled boolean GENERATED ALWAYS AS (
        last_error IS NOT NULL OR override_until IS NOT NULL OR review_at > next_check_at
        OR (valid AND verified_at - expires_at > interval '30 days') IS TRUE
    ) STORED,
    valid boolean,
    store_status text,
    expires_at timestamptz,
    grace interval, -- NULL is forever
    doubtful_since timestamptz, -- since when it has been denied, or valid at or past its expiry
    first_denied_at timestamptz, -- a bare denial that has yet to be said again
    denied_since timestamptz, -- the first denial since it was last valid
    lost_at timestamptz, -- when a verdict took its access or all its entitlements, until one gives them back
    inactive_at timestamptz, -- the latest check whose answer an activation might change
    override_until timestamptz,
    override_by_import boolean NOT NULL DEFAULT false, -- so it ends at the first valid verdict
    override_note text,
    override_entitlements jsonb,
    entitlements jsonb NOT NULL DEFAULT '{}',
    last_valid_entitlements jsonb, -- kept while it is not valid, or has lost them all
    last_error text,
    last_answer text,

    CONSTRAINT a_verdict_has_a_time CHECK ((valid IS NULL) = (verified_at IS NULL))
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05);

INSERT INTO entitled.access (
    license, generation, next_check_at, review_at, verified_at, webhook_at, webhook, next_check_source, store, valid,
    store_status, expires_at, grace, doubtful_since, override_until, override_note, entitlements, last_error, last_answer,
    override_by_import, denied_since, last_valid_entitlements, lost_at
)
SELECT l.id, generation, due.at, least(due.at, review_at, CASE WHEN is_.overridden THEN now() END), verified_at, prompt.created_at, prompt.id,
    CASE WHEN settle_at = due.at THEN 'settle' ELSE sweep_source END, store, valid,
    store_status, expires_at, grace, doubtful_since,
    CASE WHEN is_.overridden THEN override_until END, CASE WHEN is_.overridden THEN override_note END,
    entitlements, l.last_error, last_answer,
    (is_.overridden AND override_note = 'import') IS TRUE,
    CASE WHEN NOT valid THEN coalesce(denial.at, doubtful_since, verified_at) END, denial.last_valid, denial.at
FROM entitled.licenses l
LEFT JOIN (
    SELECT DISTINCT ON (id) id, at, before -> 'entitlements' AS last_valid FROM entitled.change_log
    WHERE before ->> 'reason' IN ('valid', 'grace_expired') AND after ->> 'reason' = 'denied' ORDER BY id, serial DESC
) denial ON denial.id = l.id AND NOT l.valid
LEFT JOIN entitled.webhook_inbox prompt ON prompt.id = l.settle_for AND l.settle_at IS NOT NULL
CROSS JOIN LATERAL (SELECT least(due_at, sweep_at, settle_at) AS at) due
-- An override stays until its end has been announced.
CROSS JOIN LATERAL (SELECT override_until >= least(review_at, now()) AS overridden) is_;

ALTER TABLE entitled.access ADD PRIMARY KEY (license);
CREATE INDEX access_to_review ON entitled.access (review_at);
CREATE INDEX access_unsettled ON entitled.access (license) WHERE unsettled;
CREATE INDEX access_lost ON entitled.access (lost_at) WHERE lost_at IS NOT NULL;
CREATE INDEX access_denied ON entitled.access (license, store) WHERE NOT valid;
CREATE INDEX access_unverified ON entitled.access (license, store) WHERE valid IS NULL;

-- The last few subscriptions that were named for a license. An event of any of them reaches it.
CREATE TABLE entitled.subscriptions (
    license bigint NOT NULL,
    subscription_id bigint NOT NULL,
    named_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    store text COLLATE "C" NOT NULL
);

INSERT INTO entitled.subscriptions (license, subscription_id, store)
SELECT id, subscription_id, store FROM entitled.licenses WHERE subscription_id IS NOT NULL;

ALTER TABLE entitled.subscriptions ADD PRIMARY KEY (license, subscription_id);
CREATE INDEX subscriptions_by_id ON entitled.subscriptions (subscription_id, store, license);

DROP INDEX entitled.licenses_by_subscription, entitled.licenses_by_account;
ALTER TABLE entitled.licenses
    DROP generation, DROP outdated_at, DROP valid, DROP store_status, DROP expires_at, DROP entitlements,
    DROP verified_at, DROP grace, DROP doubtful_since, DROP last_error, DROP last_answer, DROP due_at, DROP sweep_at,
    DROP sweep_source, DROP settle_at, DROP settle_for, DROP review_at, DROP override_until, DROP override_note,
    ADD subscription_from_renewal boolean NOT NULL DEFAULT false, -- so any other may take its place
    ADD has_subscription boolean,
    -- A key that is to take `license_key`'s place once the store calls it valid.
    ADD new_key text, ADD new_key_hash bytea, ADD new_key_at timestamptz, ADD new_key_refused_at timestamptz;

-- Keys are now compared without their invisible characters. One that another license has in that form is found as typed.
WITH cleaned AS (
    SELECT DISTINCT ON (key_hash, store) id, store, sha256(convert_to(lower(visible COLLATE "C"), 'UTF8')) AS key_hash
    FROM entitled.licenses,
        regexp_replace(license_key, '[\u00ad\u034f\u061c\u180e\ufeff\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f]', '', 'g') visible
    WHERE license_key ~ '[^ -~]' AND visible !~ '[^ -~]'
    ORDER BY key_hash, store, id
)
UPDATE entitled.licenses l SET key_hash = c.key_hash FROM cleaned c
WHERE l.id = c.id AND NOT EXISTS (SELECT FROM entitled.licenses WHERE (key_hash, store) = (c.key_hash, c.store));

CREATE INDEX licenses_by_account ON entitled.licenses (account, id) WHERE account IS NOT NULL;
CREATE INDEX licenses_by_new_key ON entitled.licenses (new_key_hash) WHERE new_key_hash IS NOT NULL;
CREATE INDEX licenses_without_license_id ON entitled.licenses (store, id) WHERE license_id IS NULL;
CREATE INDEX licenses_without_subscription ON entitled.licenses (store, id)
    WHERE (subscription_id IS NULL OR subscription_from_renewal) AND has_subscription IS NOT FALSE;
CREATE INDEX licenses_reached_by_account ON entitled.licenses (account, store, id)
    WHERE (subscription_id IS NULL OR subscription_from_renewal) AND account IS NOT NULL;

-- `target_kind` gains 'no_license_id' and 'no_subscription_id': a pass over the licenses that lack that id.
DROP INDEX entitled.inbox_pending, entitled.one_open_sweep_per_license;
ALTER TABLE entitled.webhook_inbox
    ADD lane text COLLATE "C" NOT NULL DEFAULT 'single', -- where it waits while it is open
    ADD calls bigint NOT NULL DEFAULT 0, -- in a fan-out's earlier turns
    SET (fillfactor = 65); -- an update that stays on its page does not log the payload again

UPDATE entitled.webhook_inbox i
SET lane = CASE
    WHEN NOT background THEN 'bulk'
    WHEN (SELECT valid FROM entitled.access WHERE license = i.target_id) THEN 'valid'
    ELSE 'other'
END
WHERE processed_at IS NULL AND (background OR bulk);

INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, background, lane, target_kind, target_id)
SELECT store, 'pass', 'sweep', true, 'valid', kind, 0
FROM entitled.stores, LATERAL (VALUES
    ('no_license_id', unmapped_licenses OR forward_licenses AND forward_after IS NOT NULL),
    ('no_subscription_id', unmapped_subscriptions OR forward_subscriptions AND forward_after IS NOT NULL)
) AS pass (kind, owed)
WHERE owed;

CREATE INDEX inbox_pending ON entitled.webhook_inbox (trusted_store_id, lane, next_attempt_at) WHERE status = 'pending';

-- For finding finished events. An id is cut short, since a longer text might not fit in an index.
CREATE INDEX inbox_done_by_own ON entitled.webhook_inbox (target_id) WHERE status = 'done' AND target_kind = 'own' AND NOT background;
CREATE INDEX inbox_done_by_license ON entitled.webhook_inbox ((left(payload #>> '{data,license_id}', 20)) COLLATE "C")
    WHERE status = 'done' AND payload #>> '{data,license_id}' IS NOT NULL;
CREATE INDEX inbox_done_by_subscription ON entitled.webhook_inbox ((left(payload #>> '{data,subscription_id}', 20)) COLLATE "C")
    WHERE status = 'done' AND payload #>> '{data,subscription_id}' IS NOT NULL;
CREATE INDEX inbox_done_by_order ON entitled.webhook_inbox ((left(payload #>> '{data,order_id}', 20)) COLLATE "C")
    WHERE status = 'done' AND payload #>> '{data,order_id}' IS NOT NULL;

-- A request sets its actor once for its transaction, so no statement can forget it.
ALTER TABLE entitled.audit ADD actor text COLLATE "C", ALTER store DROP NOT NULL;
ALTER TABLE entitled.audit ALTER actor SET DEFAULT nullif(current_setting('entitled.actor', true), '');
CREATE INDEX audit_by_actor ON entitled.audit (actor, id) WHERE actor IS NOT NULL;
CREATE INDEX audit_by_action ON entitled.audit (action, id) WHERE action <> 'valid';

-- Dashboard sessions that have ended, and forms that have been sent, with what came of them.
CREATE TABLE entitled.marks (id uuid PRIMARY KEY, until timestamptz NOT NULL, result text);

-- Licenses that lost and gained access. Written under the feed's lock.
CREATE TABLE entitled.hourly_access (hour timestamptz PRIMARY KEY, lost bigint NOT NULL, gained bigint NOT NULL);

-- When a store's next pass of each kind may start. The row's lock orders those who ask for one.
CREATE TABLE entitled.pass_rests (
    store text COLLATE "C",
    kind text COLLATE "C",
    until timestamptz NOT NULL,
    PRIMARY KEY (store, kind)
);

-- Each license's latest activation. It is written before the call, so that requests at the same time make only one.
CREATE TABLE entitled.activations (
    license bigint PRIMARY KEY,
    identity bytea NOT NULL, -- a digest of the key, domain and installation id
    began_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL, -- until there is a result, when its caller counts as lost
    result jsonb
);

-- Which stores each running instance serves.
CREATE TABLE entitled.instances (
    id uuid PRIMARY KEY,
    stores text[] NOT NULL,
    seen_at timestamptz NOT NULL
);

-- The argument of `entitled.enqueue`.
CREATE TYPE entitled.ask AS (
    store text COLLATE "C", kind text COLLATE "C", target bigint, source text, urgent_lane text, forced boolean,
    prompted_by bigint, since timestamptz, not_before timestamptz, attempts integer
);

ALTER TABLE entitled.stores
    DROP unmapped_licenses, DROP unmapped_subscriptions, DROP brought_forward_at,
    DROP forward_licenses, DROP forward_subscriptions, DROP forward_after,
    ADD losing_since timestamptz, -- set while the loss alarm is raised: the first loss that it counts
    ADD most_lost bigint NOT NULL DEFAULT 0,
    ADD losses_after timestamptz, -- earlier losses belong to an alarm that has ended
    ADD distrusted_until timestamptz; -- it has contradicted itself, so its bare denials are no verdict

-- Always empty. A running instance of schema 1 reads them in the statement that shows it the breaking mark,
-- and without them it would go on with errors in place of stopping. The next migration may drop them.
ALTER TABLE entitled.licenses ADD sweep_at timestamptz, ADD settle_at timestamptz, ADD review_at timestamptz;
ALTER TABLE entitled.stores
    ADD unmapped_licenses boolean, ADD unmapped_subscriptions boolean, ADD brought_forward_at timestamptz,
    ADD forward_after bigint;

ALTER TABLE entitled.change_feed
    ADD published_at timestamptz,
    ADD home text, -- which copy of the data this is
    ADD lost_cursors int8range[] NOT NULL DEFAULT '{}'; -- an earlier copy may have given these out

-- A table that is published for replication cannot be updated without one.
ALTER TABLE entitled.change_log ADD PRIMARY KEY (serial), ADD account_entitled boolean;

ANALYZE entitled.access, entitled.subscriptions, entitled.licenses;

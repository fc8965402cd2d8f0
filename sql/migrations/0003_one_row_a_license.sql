LOCK TABLE entitled.webhook_inbox, entitled.licenses, entitled.access, entitled.stores;

-- Other views and grants rest on this one, so it stays while what lies under it goes.
CREATE OR REPLACE VIEW entitled.license_states AS
SELECT l.id, l.store, l.license_id, l.subscription_id, l.account, NULL::boolean AS entitled, NULL::text AS reason,
    NULL::timestamptz AS entitled_until, store_status, expires_at, entitlements, verified_at, NULL::boolean AS stale,
    denied_since, last_valid_entitlements, lost_at, inactive_at, NULL::timestamptz AS new_key_refused_at, new_key, override_until, override_note,
    NULL::boolean AS store_disagrees, next_check_at AS due_at, NULL::timestamptz AS grace_ends_at, client_domain,
    installation_id, has_subscription, created_at, last_error, last_answer, NULL::timestamptz AS read_at
FROM entitled.licenses l, entitled.access WHERE false;
ALTER VIEW entitled.license_states RENAME new_key_refused_at TO refused_at;

DROP FUNCTION IF EXISTS entitled.ask, entitled.ask_for_pass, entitled.claim_rows, entitled.enqueue, entitled.finish_rows,
    entitled.learn_ids, entitled.losses, entitled.review, entitled.schedule_settles, entitled.store_faults, entitled.store_new_keys,
    entitled.store_verdicts, entitled.take_permits, entitled.targets, entitled.turns_of;
DROP VIEW IF EXISTS entitled.unsettled, entitled.owed, entitled.licenses_to_check;
DROP FUNCTION IF EXISTS entitled.owed_by, entitled.satisfies;
DROP TYPE entitled.ask;

-- A license's row says when it fell due: at its scheduled check, or at its oldest unanswered webhook.
ALTER TABLE entitled.access RENAME next_check_at TO due_at;
ALTER TABLE entitled.access RENAME next_check_source TO due_source;
-- Since when the store's answer is expected to change: a webhook, a denial or an expiry.
ALTER TABLE entitled.access RENAME doubtful_since TO expecting_since;
ALTER TABLE entitled.access
    ADD check_wanted boolean NOT NULL DEFAULT false, -- it gets one more check, which starts no grace
    ADD retry_at timestamptz; -- `last_error` is also the result for any row that fell due before this

UPDATE entitled.access a SET due_at = unanswered.at, due_source = 'sweep', review_at = least(review_at, unanswered.at)
FROM (
    SELECT license, min(i.created_at) AS at
    FROM (
        SELECT id AS license, store, 'license' AS kind, license_id AS target FROM entitled.licenses
        UNION ALL
        SELECT license, store, 'subscription', subscription_id FROM entitled.subscriptions
    ) named
    JOIN entitled.webhook_inbox i ON (i.trusted_store_id, i.target_kind, i.target_id) = (store, kind, target)
    JOIN entitled.access USING (license)
    WHERE i.processed_at IS NULL AND (verified_at > i.created_at) IS NOT TRUE
    GROUP BY license
) unanswered
WHERE a.license = unanswered.license AND unanswered.at < a.due_at;

-- An override from schema 1 may not have announced the entitlements that it gives.
WITH behind AS (
    SELECT l.*, state AS before, state || jsonb_build_object('entitlements', given) AS after
    FROM entitled.access a JOIN entitled.announced USING (license) JOIN entitled.licenses l ON l.id = license,
        coalesce(override_entitlements, last_valid_entitlements, entitlements) AS given
    WHERE override_until > now() AND state -> 'entitlements' <> given
), logged AS (
    INSERT INTO entitled.change_log (id, store, license_id, subscription_id, account, cause, before, after)
    SELECT id, store, license_id, subscription_id, account, 'override', before, after FROM behind
)
UPDATE entitled.announced SET state = after FROM behind WHERE license = id;

DROP INDEX entitled.access_unsettled, entitled.access_denied, entitled.access_unverified;
-- Any other license is plainly valid until its review. `license_states.exceptional` must say the same.
CREATE INDEX access_exceptional ON entitled.access (license)
    WHERE valid IS NOT TRUE OR last_error IS NOT NULL OR override_until IS NOT NULL OR due_at < review_at;

-- For each store and kind of id, the checks that events without a license have asked for.
DELETE FROM entitled.pass_rests;
ALTER TABLE entitled.pass_rests RENAME TO unmapped_events;
ALTER INDEX entitled.pass_rests_pkey RENAME TO unmapped_events_pkey;
ALTER TABLE entitled.unmapped_events RENAME until TO rests_until;
ALTER TABLE entitled.unmapped_events
    ADD latest_at timestamptz NOT NULL,
    ADD due_at timestamptz, -- of the next round of checks
    ADD after bigint NOT NULL DEFAULT 0; -- the last license that this round has queued

WITH passes AS (
    UPDATE entitled.webhook_inbox
    SET status = 'done', outcome = 'coalesced', processed_at = now(), lease_token = NULL, lease_expires_at = NULL
    WHERE processed_at IS NULL AND target_kind IN ('no_license_id', 'no_subscription_id')
    RETURNING *
)
INSERT INTO entitled.unmapped_events (store, kind, rests_until, latest_at, due_at)
SELECT trusted_store_id, CASE target_kind WHEN 'no_license_id' THEN 'license' ELSE 'subscription' END, now(), max(created_at), now()
FROM passes GROUP BY 1, 2;

DROP INDEX entitled.inbox_pending, entitled.inbox_unfinished_by_target;
ALTER TABLE entitled.webhook_inbox
    ADD deadline timestamptz NOT NULL DEFAULT 'infinity', -- rows are claimed in this order
    ADD noted boolean NOT NULL DEFAULT true, -- its licenses' rows show it, or it is no webhook
    DROP CONSTRAINT status_matches_lease_and_end,
    -- One CHECK, because Postgres prepares each anew for every statement on the ingest path.
    ADD CONSTRAINT status_matches_lease_and_end CHECK (
        status IN ('pending', 'processing', 'done', 'failed')
        AND (lease_token IS NOT NULL) = (status = 'processing') AND (processed_at IS NOT NULL) = (status = 'done')
    ) NOT VALID;
ALTER TABLE entitled.webhook_inbox ALTER deadline SET DEFAULT statement_timestamp(), ALTER noted SET DEFAULT false;

UPDATE entitled.webhook_inbox
SET background = background OR bulk, noted = source <> 'webhook',
    deadline = CASE
        WHEN forced THEN 'epoch'
        WHEN lane IN ('other', 'long_denied') THEN created_at + interval '1 day'
        ELSE created_at
    END
WHERE processed_at IS NULL;

-- No predicate here implies another, so stale statistics cannot send a query to the wrong index.
CREATE INDEX inbox_pending ON entitled.webhook_inbox (trusted_store_id, background, deadline, next_attempt_at)
    WHERE status = 'pending';
CREATE INDEX inbox_unfinished ON entitled.webhook_inbox (noted, created_at) WHERE processed_at IS NULL OR NOT noted;
CREATE INDEX inbox_unfinished_by_own ON entitled.webhook_inbox (target_id) WHERE outcome IS NULL AND target_kind = 'own';

ALTER TABLE entitled.instances ADD stopped boolean NOT NULL DEFAULT false;

-- Set until all that is backing off at the store has been made due.
ALTER TABLE entitled.stores ADD retry_wanted_at timestamptz;
UPDATE entitled.stores SET denials_unconfirmed = false WHERE down_since IS NULL;

-- An id is confirmed once the store's answer or an import has given it for this key. Several keys may claim one.
DROP INDEX entitled.licenses_by_key, entitled.licenses_by_license_id, entitled.licenses_without_license_id,
    entitled.licenses_without_subscription;
ALTER TABLE entitled.licenses
    ADD license_id_confirmed boolean NOT NULL DEFAULT false,
    ADD subscription_id_confirmed boolean NOT NULL DEFAULT false,
    ADD new_key_by_import boolean NOT NULL DEFAULT false; -- so `license_id` is confirmed for that key too

-- Keys are now compared without their punctuation, as `Key::hash` does it. Of several that are then alike, one has that
-- hash, and the others are found as typed.
CREATE FUNCTION entitled.hash_of(key text, ignored text) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT sha256(convert_to(lower(regexp_replace(key, ignored, '', 'g') COLLATE "C"), 'UTF8'))
$$;
UPDATE entitled.licenses l SET key_hash = CASE place WHEN 1 THEN loose ELSE as_typed END, new_key_hash = of_new_key
FROM (
    SELECT id, loose, as_typed, entitled.hash_of(new_key, ignored) AS of_new_key,
        row_number() OVER (PARTITION BY l.store, loose ORDER BY loose <> as_typed, valid IS NOT TRUE, id) AS place
    FROM entitled.licenses l JOIN entitled.access ON license = id,
        concat('[ -/:-@[-`{-~\u00a0\u00ad\u034f\u061c\u180e\ufeff\u200b-\u2015\u202a-\u202e\u2060-\u206f\u2212\ufe00-\ufe0f]') AS ignored,
        entitled.hash_of(license_key, ignored) AS loose, entitled.hash_of(license_key, '^') AS as_typed
) hashed
WHERE l.id = hashed.id;
DROP FUNCTION entitled.hash_of;

CREATE UNIQUE INDEX licenses_by_key ON entitled.licenses (key_hash, store);
CREATE INDEX licenses_by_license_id ON entitled.licenses (license_id, store) WHERE license_id IS NOT NULL;
CREATE INDEX licenses_without_license_id ON entitled.licenses (store, id) WHERE NOT license_id_confirmed;
CREATE INDEX licenses_without_subscription ON entitled.licenses (store, id)
    WHERE NOT subscription_id_confirmed AND has_subscription IS NOT FALSE;

-- `licenses` has the identity that is wanted, and this the one of its verdict. NULL is the store's setting, until the
-- first instance has filled that in.
ALTER TABLE entitled.access
    ADD client_domain text, ADD installation_id text,
    ADD refused_at timestamptz, -- when the store last refused the identity that is wanted
    ADD settings_refused boolean NOT NULL DEFAULT false, -- and it was the settings that wanted it
    ADD changed_at timestamptz, -- when a verdict last differed from the one before
    -- 'known' once the store has found the key or an import has it. Before that, 'pasted' or 'typo'.
    ADD key_state text NOT NULL DEFAULT 'known';

UPDATE entitled.access a SET client_domain = l.client_domain, installation_id = l.installation_id, refused_at = new_key_refused_at
FROM entitled.licenses l WHERE l.id = a.license AND num_nonnulls(l.client_domain, l.installation_id, new_key_refused_at) > 0;
UPDATE entitled.access a SET key_state = 'pasted'
WHERE valid IS NOT TRUE AND last_valid_entitlements IS NULL
  AND EXISTS (SELECT FROM entitled.audit WHERE license = a.license AND action = 'registered');

ALTER TABLE entitled.access ADD product text, ADD store_message text;

ALTER TABLE entitled.stores
    ADD throttled boolean NOT NULL DEFAULT false, -- it is down only because it has asked for fewer calls
    ADD rate float8, ADD rate_at timestamptz, -- the calls a second that it seemed to allow then
    ADD calls bigint NOT NULL DEFAULT 0; -- since that time

ALTER TABLE entitled.access
    ADD last_valid_at timestamptz, -- set while it is denied: when its last valid verdict's check began
    ADD missed_since timestamptz; -- a sweep has found a change since then that a webhook should have told
CREATE INDEX access_missed ON entitled.access (missed_since) WHERE missed_since IS NOT NULL;
-- Such an override ends when the store gives the license its access.
ALTER TABLE entitled.access RENAME override_by_import TO override_until_valid;
-- A valid license's override now gives its present entitlements. One that is running keeps what it gave.
UPDATE entitled.access SET override_entitlements = last_valid_entitlements
WHERE valid AND override_until IS NOT NULL AND override_entitlements IS NULL AND last_valid_entitlements IS NOT NULL;

-- For the dashboard's search: accounts in any letter case, and by their words.
CREATE INDEX licenses_by_account_in_any_case ON entitled.licenses (lower(account)) WHERE account IS NOT NULL;
CREATE INDEX licenses_by_account_words ON entitled.licenses
    USING gin (array_to_tsvector(array_remove(regexp_split_to_array(lower(account), '[^a-z0-9]+'), ''))) WHERE account IS NOT NULL;

ALTER TABLE entitled.rejections ADD named_store text; -- the latest id of a store that is not configured
ALTER TABLE entitled.instances ADD certificate_setting text, ADD certificate_ends_at timestamptz; -- the one that ends first

-- A redirect may hold the key.
UPDATE entitled.activations SET result = result || '{"oauth_redirect": null, "state": null}' WHERE result ->> 'oauth_redirect' IS NOT NULL;

-- A column that someone's own view selects is left where it is, unused.
DO $$
DECLARE
    unused record;
BEGIN
    FOR unused IN
        SELECT name, unnest(columns::text[]) AS column_name FROM (VALUES
            ('access', '{unsettled, ids_version, webhook}'),
            ('licenses', '{sweep_at, settle_at, review_at, new_key_refused_at}'),
            ('webhook_inbox', '{bulk, lane, calls, fan_out_after, fan_out_fault, prompted_by}'),
            ('stores', '{served_at, unmapped_licenses, unmapped_subscriptions, brought_forward_at, forward_after,
                         breaker_version, faults, only_failing_license, probes, last_asked_license}')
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

-- `home` now names a transaction. One that names another table's OID is from a restored dump, and stays untrue.
UPDATE entitled.change_feed SET home = '/' || pg_current_xact_id()::xid
WHERE (split_part(home, '/', 1) = 'entitled.change_feed'::regclass::oid::text) IS NOT FALSE;
DROP FUNCTION IF EXISTS entitled.home, entitled.notice_restore;

-- Returns when to ask the store again about an answer that is expected to change. `since` is when that expectation
-- began, and `asked_at` is when the store was last asked. The first check is at `since`, and the second is one `settle`
-- later. After that, each pause is twice the time from `since` to `asked_at`. With a `settle` of 30 seconds, the checks
-- come 0, 30, 90 and 270 seconds after `since`.
CREATE OR REPLACE FUNCTION entitled.follow_up_at(since timestamptz, asked_at timestamptz, settle interval)
RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN asked_at < since THEN since
        WHEN asked_at < since + settle THEN since + settle
        ELSE asked_at + 2 * (asked_at - since)
    END
$$;

-- Works out when a license is next checked, from the license's row in `access` alone. Code that writes that row only
-- records what has happened, and need not know these rules. The results are:
--
--   due_at     When the license becomes due, which is when its grace starts. A gap moves this time later.
--   check_at   When the license's next check is to be queued.
--   source     Why that check is made: 'import', 'expiry', 'settle' or 'sweep'.
--   deadline   That check's place in the background queue, where the earliest goes first.
--   review_at  When `entitled.review` must next look at the license.
CREATE OR REPLACE FUNCTION entitled.schedule(
    a entitled.access,
    OUT due_at timestamptz, OUT check_at timestamptz, OUT source text, OUT deadline timestamptz,
    OUT review_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A license's `sweep_interval` is NULL until its first check, so 24 hours is used until then.
    longest_pause interval := coalesce(a.sweep_interval, '24 hours');
    -- How long an inbox row is given to get its license checked. After this time `review` looks at the license again,
    -- in case the row has been lost.
    time_for_a_row interval := least('30 minutes', longest_pause, a.grace / 2);
    asked_at timestamptz := greatest(a.verified_at, a.failed_at, a.refused_at);

    -- The time of the latest reason to expect that the store's answer will change. Follow-up checks are timed from it.
    -- There are three such reasons: a webhook came, the store still calls the license valid after its expiry date, or
    -- the store gave a denial that it may take back. A denial counts only if the license was valid before, or if
    -- `denial_doubted` says that the denial may be the store's fault. Other denials get no follow-up checks, so an
    -- import of long-expired keys costs only one call for each key.
    expected_since timestamptz := greatest(
        a.webhook_at,
        CASE WHEN a.valid AND NOT a.expiry_recedes AND a.expires_at <= a.verified_at THEN a.expires_at END,
        CASE WHEN a.last_valid_entitlements IS NOT NULL OR a.denial_doubted THEN a.denied_since END
    );
    follow_up_at timestamptz := entitled.follow_up_at(expected_since, a.verified_at, a.settle);
    -- When to check a valid license for its expiry. The store may count whole seconds, and so may not call the license
    -- expired until one second after `expires_at`.
    expiry_at timestamptz := CASE
        WHEN a.valid AND NOT a.expiry_recedes AND a.expires_at > a.verified_at THEN a.expires_at + interval '1 second'
    END;
    -- For a license that is not valid, the time of the latest sign that its customer is waiting for access. The signs
    -- are a pasted key, and a webhook that may be about a payment.
    waiting_since timestamptz := CASE
        WHEN a.valid IS NOT TRUE THEN greatest(a.webhook_at, a.pasted_at, a.unmapped_at)
    END;
    -- When the license becomes or became due, ignoring gaps. `due_at` is the same time, except that a gap can move
    -- `due_at` later to preserve grace. Checks are timed by `fell_due_at`, so that a gap does not postpone them.
    fell_due_at timestamptz;
    grace_ends_at timestamptz;
BEGIN
    -- The license is due at the earliest of these four times. The fourth is the time of its sweep. The sweep comes up
    -- to a quarter of the interval early, so that licenses that were checked together drift apart. How early depends on
    -- the license's id: multiplying the id by 0.619 (close to the fractional part of the golden ratio) and keeping the
    -- fraction spreads consecutive ids evenly.
    fell_due_at := least(
        a.owed_since, follow_up_at, expiry_at,
        a.verified_at + a.sweep_interval * (1 - 0.25 * (a.license % 1000 * 619 % 1000)::float8 / 1000)
    );
    due_at := greatest(fell_due_at, a.excused_until);
    grace_ends_at := CASE WHEN a.valid THEN due_at + a.grace END;
    source := CASE
        WHEN a.verified_at IS NULL AND a.key_state = 'known' THEN 'import'
        WHEN fell_due_at = expiry_at THEN 'expiry'
        WHEN fell_due_at = follow_up_at AND expected_since = a.webhook_at AND a.verified_at > a.webhook_at THEN 'settle'
        ELSE 'sweep'
    END;

    IF a.failed_at IS NULL THEN
        check_at := least(
            -- If a webhook came after the last verdict, the webhook's own inbox row should make the check. The schedule
            -- then queues a check only as a fallback, `time_for_a_row` after the license fell due.
            CASE WHEN a.webhook_at > a.verified_at THEN fell_due_at + time_for_a_row ELSE fell_due_at END,
            -- Make follow-up checks after a key was pasted, and while a requested activation has not been made. After
            -- the activation, go on with them for as long as the store denies the license.
            entitled.follow_up_at(
                greatest(a.pasted_at, a.activation_wanted_at, CASE WHEN NOT a.valid THEN a.activation_ended_at END),
                asked_at, a.settle
            ),
            -- `unmapped_at` marks a webhook that matched no license but may have been about this license. Make
            -- follow-up checks after that webhook too. However many such webhooks come, leave at least one `settle`
            -- between calls.
            CASE WHEN a.unmapped_at IS NOT NULL THEN greatest(
                entitled.follow_up_at(a.unmapped_at, asked_at, a.settle),
                CASE WHEN asked_at < a.unmapped_at THEN asked_at + a.settle END
            ) END
        );
    ELSIF a.failed_at < a.first_denied_at + a.settle THEN
        -- A background check believes an unexpected bare denial only if the store repeats it, so ask again one `settle`
        -- after the denial.
        check_at := a.first_denied_at + a.settle;
    ELSE
        check_at := a.failed_at + least(
            -- The pause after a check without a verdict grows with the time for which checks have been failing. The
            -- inbox row that failed may be retried after a backoff of its own. This pause is longer than that backoff,
            -- so that the retry comes first and the schedule does not add a second call.
            3 * a.backoff_base + 2 * greatest('0', a.failed_at - greatest(a.failing_since, waiting_since)),
            longest_pause,
            -- Pauses get shorter near the end of grace, so that a long pause does not lock out a customer after the
            -- store has recovered.
            CASE WHEN grace_ends_at IS NOT NULL THEN
                greatest(a.backoff_base, (grace_ends_at - a.failed_at) / 2, (a.failed_at - grace_ends_at) / 2)
            END
        );
    END IF;

    -- Ask more often if a customer is waiting for access, and the last check gave no verdict or a denial that may be
    -- the store's fault. The pause is then at most 10 times `settle` (five minutes by default). This limit applies
    -- until the customer has waited for 120 times `settle` (an hour by default).
    IF (a.failed_at IS NOT NULL OR a.denial_doubted) AND asked_at < waiting_since + 120 * a.settle THEN
        check_at := least(check_at, asked_at + 10 * a.settle);
    END IF;
    check_at := CASE WHEN a.check_wanted THEN now() ELSE greatest(check_at, a.retry_at) END;

    -- Background checks are claimed in order of `deadline`, earliest first. Three kinds of license go ahead of all
    -- others, in this order: licenses in the last quarter of their grace or beyond, licenses whose customer is waiting
    -- for access, and licenses that have never been checked. Subtracting three, two and one years is only a way to get
    -- that order.
    deadline := CASE
        WHEN grace_ends_at - a.grace / 4 <= now() THEN due_at - interval '3 years'
        WHEN waiting_since > now() - longest_pause THEN now() - interval '2 years'
        WHEN asked_at IS NULL THEN now() - interval '1 year'
        WHEN a.valid THEN fell_due_at
        -- From here on, the license is not valid. Its check gets the lowest priority if the check is due and nothing
        -- recent, such as a webhook, suggests that the store's answer will change.
        WHEN check_at <= now() AND (expected_since > now() - longest_pause) IS NOT TRUE THEN now() + longest_pause
        ELSE now()
    END;

    -- `review_at` is never set to a time in the past. Most of the scheduler's polls search only recent values of
    -- `review_at`, and would miss an older value.
    review_at := greatest(now(), least(
        CASE WHEN a.reviewed_at >= greatest(check_at, asked_at, waiting_since) AND NOT a.check_wanted
            THEN a.reviewed_at + time_for_a_row ELSE check_at
        END,
        a.override_until,
        CASE WHEN (a.reviewed_at >= grace_ends_at) IS NOT TRUE THEN grace_ends_at END
    ));
END
$$;

-- Sets `due_at` and `review_at` whenever a row of `access` is written. The two values are stored so that views and
-- indexes can use them.
CREATE OR REPLACE FUNCTION entitled.apply_schedule() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    derived record := entitled.schedule(NEW);
BEGIN
    NEW.due_at := derived.due_at;
    NEW.review_at := derived.review_at;
    RETURN NEW;
END
$$;

DROP TRIGGER IF EXISTS apply_schedule ON entitled.access;
CREATE TRIGGER apply_schedule BEFORE INSERT OR UPDATE ON entitled.access
    FOR EACH ROW EXECUTE FUNCTION entitled.apply_schedule();

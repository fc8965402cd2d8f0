-- Returns when to ask again about a change that has been expected since `since`, if the store was last asked at
-- `asked_at`. The first pause is `settle`, and each later pause is twice the time from `since` to `asked_at`.
CREATE OR REPLACE FUNCTION entitled.follow_up_at(since timestamptz, asked_at timestamptz, settle interval)
RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN asked_at < since THEN since
        WHEN asked_at < since + settle THEN since + settle
        ELSE asked_at + 2 * (asked_at - since)
    END
$$;

-- Derives when a license is next checked. Everything follows from the facts in the license's row, so no writer needs to
-- know these rules.
--
--   due_at     From when the license is owed a verdict. Its grace runs from then. A gap moves it later.
--   check_at   When its next check is to be queued.
--   source     What that check is called.
--   deadline   That check's place in the background queue, where the earliest goes first.
--   review_at  When `entitled.review` must next look at the license.
CREATE OR REPLACE FUNCTION entitled.schedule(
    a entitled.access,
    OUT due_at timestamptz, OUT check_at timestamptz, OUT source text, OUT deadline timestamptz,
    OUT review_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A license has no `sweep_interval` until an instance has asked the store about the license.
    longest_pause interval := coalesce(a.sweep_interval, '24 hours');
    -- A license that has been queued is looked at again after this time, in case its inbox row has been lost.
    time_for_a_row interval := least('30 minutes', longest_pause, a.grace / 2);
    asked_at timestamptz := greatest(a.verified_at, a.failed_at, a.refused_at);

    -- The store's answer is expected to change after a webhook, after the expiry of a license that is still valid, and
    -- after some denials. A denial counts if the license was valid before, or if `denial_doubted` says that the denial
    -- may be the store's fault. Other denials are not followed up, so an import of long-expired keys costs one call for
    -- each key.
    expected_since timestamptz := greatest(
        a.webhook_at,
        CASE WHEN a.valid AND NOT a.expiry_recedes AND a.expires_at <= a.verified_at THEN a.expires_at END,
        CASE WHEN a.last_valid_entitlements IS NOT NULL OR a.denial_doubted THEN a.denied_since END
    );
    follow_up_at timestamptz := entitled.follow_up_at(expected_since, a.verified_at, a.settle);
    -- The store's clock counts whole seconds, so its answer changes a second after the expiry.
    expiry_at timestamptz := CASE
        WHEN a.valid AND NOT a.expiry_recedes AND a.expires_at > a.verified_at THEN a.expires_at + interval '1 second'
    END;
    -- If the license is not valid, this is the latest sign that its customer is waiting for access: a pasted key, or a
    -- webhook that may be about a payment.
    waiting_since timestamptz := CASE
        WHEN a.valid IS NOT TRUE THEN greatest(a.webhook_at, a.pasted_at, a.unmapped_at)
    END;
    -- When the license fell due, whether or not an instance was there to ask. Unlike `due_at`, this time is not moved
    -- by a gap, and it decides when checks are made and in which order.
    fell_due_at timestamptz;
    grace_ends_at timestamptz;
BEGIN
    -- Each license is swept up to a quarter of the interval early, so that licenses checked together drift apart.
    -- Multiples of the golden ratio spread any run of ids evenly.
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
            -- After a webhook, wait for `time_for_a_row`, because the webhook's own inbox row should make the check.
            CASE WHEN a.webhook_at > a.verified_at THEN fell_due_at + time_for_a_row ELSE fell_due_at END,
            -- An activation is followed up while it is owed, and afterwards until the store calls the license valid.
            entitled.follow_up_at(
                greatest(a.pasted_at, a.activation_wanted_at, CASE WHEN NOT a.valid THEN a.activation_ended_at END),
                asked_at, a.settle
            ),
            -- However many unmapped events come, they cause at most one call about this license in each `settle`.
            CASE WHEN a.unmapped_at IS NOT NULL THEN greatest(
                entitled.follow_up_at(a.unmapped_at, asked_at, a.settle),
                CASE WHEN asked_at < a.unmapped_at THEN asked_at + a.settle END
            ) END
        );
    ELSIF a.failed_at < a.first_denied_at + a.settle THEN
        -- Ask again one `settle` after an unexpected bare denial, which counts only if the store repeats it.
        check_at := a.first_denied_at + a.settle;
    ELSE
        check_at := a.failed_at + least(
            -- This pause is longer than an event's own backoff, so that the schedule and the event's retry do not both
            -- call the store.
            3 * a.backoff_base + 2 * greatest('0', a.failed_at - greatest(a.failing_since, waiting_since)),
            longest_pause,
            -- Pauses get shorter near the end of grace, so that a long pause does not lock out a customer after the
            -- store has recovered.
            CASE WHEN grace_ends_at IS NOT NULL THEN
                greatest(a.backoff_base, (grace_ends_at - a.failed_at) / 2, (a.failed_at - grace_ends_at) / 2)
            END
        );
    END IF;

    -- While a waiting customer's checks give no verdict or a doubted denial, pause for at most ten times `settle`. At
    -- the default `settle`, that is five minutes, and the limit holds for the first hour of the wait.
    IF (a.failed_at IS NOT NULL OR a.denial_doubted) AND asked_at < waiting_since + 120 * a.settle THEN
        check_at := least(check_at, asked_at + 10 * a.settle);
    END IF;
    check_at := CASE WHEN a.check_wanted THEN now() ELSE greatest(check_at, a.retry_at) END;

    -- The queue is ordered by `deadline`. The first three cases are moved back by three, two and one years, so that
    -- each of them goes before all the cases below it.
    deadline := CASE
        WHEN grace_ends_at - a.grace / 4 <= now() THEN due_at - interval '3 years'
        WHEN waiting_since > now() - longest_pause THEN now() - interval '2 years'
        WHEN asked_at IS NULL THEN now() - interval '1 year'
        WHEN a.valid THEN fell_due_at
        -- A long-denied license that is due only for its sweep waits behind other work for one interval. A license that
        -- a webhook has named lately does not wait.
        WHEN check_at <= now() AND (expected_since > now() - longest_pause) IS NOT TRUE THEN now() + longest_pause
        ELSE now()
    END;

    -- `review_at` is never set to a time in the past, because polls look only a little way back.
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

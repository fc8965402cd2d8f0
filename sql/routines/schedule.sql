-- When to ask again about a change that has been expected since `since`. Each pause is twice the time so far.
CREATE OR REPLACE FUNCTION entitled.follow_up_at(since timestamptz, asked_at timestamptz, settle interval) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN asked_at < since THEN since
        WHEN asked_at < since + settle THEN since + settle
        ELSE asked_at + 2 * (asked_at - since)
    END
$$;

-- When to ask again about a typo. Each pause is nine times the time so far, and no sweep cuts it short.
CREATE OR REPLACE FUNCTION entitled.typo_due_at(since timestamptz, asked_at timestamptz, shortest interval) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT asked_at + greatest(shortest, 9 * (asked_at - since))
$$;

-- A license's place in the background. One that is valid, or whose answer is expected to change, is in order of falling
-- due, which puts first whoever is nearest the end of grace. The others give way to those for one sweep.
-- A typo comes last of all, once it is too old to be a good key that met a passing fault.
CREATE OR REPLACE FUNCTION entitled.deadline(a entitled.access, sweep_interval interval) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN a.valid THEN a.due_at
        WHEN a.key_state = 'typo' AND a.expecting_since < now() - interval '1 hour' THEN 'infinity'
        WHEN a.expecting_since > now() - sweep_interval THEN greatest(a.due_at, now())
        ELSE greatest(a.due_at, now()) + sweep_interval
    END
$$;

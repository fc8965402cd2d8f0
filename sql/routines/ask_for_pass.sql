-- For an unmapped event: one pass over the licenses that lack its kind of id. A pass that has yet to start
-- will do, and one that is under way gets a successor, which its end releases.
CREATE OR REPLACE FUNCTION entitled.ask_for_pass(of_store text, of_kind text, longest_rest interval) RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    rested_at timestamptz;
BEGIN
    IF NOT EXISTS (SELECT FROM entitled.targets(of_store, of_kind, 0, 0, 1)) THEN
        RETURN;
    END IF;
    INSERT INTO entitled.pass_rests AS r VALUES (of_store, of_kind, '-infinity')
    ON CONFLICT (store, kind) DO UPDATE SET until = r.until
    RETURNING least(until, clock_timestamp() + longest_rest) INTO rested_at;

    -- It keeps its place, and only a check that begins from now on satisfies it.
    UPDATE entitled.webhook_inbox SET created_at = clock_timestamp()
    WHERE (target_id, target_kind, trusted_store_id) = (0, of_kind, of_store) AND processed_at IS NULL
      AND lease_token IS NULL AND fan_out_after = 0;
    IF FOUND THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM entitled.webhook_inbox
               WHERE (target_id, target_kind, trusted_store_id) = (0, of_kind, of_store) AND processed_at IS NULL) THEN
        rested_at := 'infinity';
    END IF;
    PERFORM entitled.enqueue(ARRAY[entitled.ask(
        of_store, 0, 'sweep', kind => of_kind,
        not_before => greatest(clock_timestamp(), least(rested_at, clock_timestamp() + longest_rest))
    )]);
END
$$;

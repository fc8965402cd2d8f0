-- Stores a batch of webhooks, and returns the events that were new. This is a function because planning the statement
-- and applying its settings would otherwise take a third of each commit's time. The caller sorts the batch, so two
-- instances that hold the same events cannot deadlock.
CREATE OR REPLACE FUNCTION entitled.insert_events(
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

-- Returns whether a delivery could be stored now, by inserting an inbox row and rolling the insert back. The function
-- runs as its owner, so that a monitor's role gets the same answer.
CREATE OR REPLACE FUNCTION entitled.inbox_takes_events() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms'
AS $$
BEGIN
    INSERT INTO entitled.webhook_inbox (trusted_store_id, event_id, event_type, payload)
    VALUES ('', gen_random_uuid(), '', '{}');
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN RETURN true;
    WHEN OTHERS THEN RETURN false;
END
$$;

GRANT EXECUTE ON FUNCTION entitled.inbox_takes_events TO PUBLIC;

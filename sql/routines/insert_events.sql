-- Stores a batch of webhooks, and returns those that were not already stored. The INSERT is wrapped in a function so
-- that its plan and settings are kept. Planning it and sending the settings for every batch would take a third of the
-- batch's time. The caller sorts the batch, so two instances that insert the same events at once cannot deadlock.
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

-- Returns whether a webhook could be stored now, by inserting an inbox row and rolling the insert back. The function
-- runs with its owner's rights, so that it also works for a monitoring role that may not write to the inbox.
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

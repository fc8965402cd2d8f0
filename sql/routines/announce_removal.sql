-- sql/README.md explains the planner hints in this file.

CREATE OR REPLACE FUNCTION entitled.announce_removal() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    -- Delete the `access` row first, because the DELETE waits for any transaction that is announcing a change of this
    -- license. Otherwise the removal could be logged with an outdated `before` state.
    DELETE FROM entitled.access WHERE license = OLD.id;
    DELETE FROM entitled.subscriptions WHERE license = OLD.id;
    DELETE FROM entitled.activations WHERE license = OLD.id;
    WITH last AS (DELETE FROM entitled.announced WHERE license = OLD.id RETURNING state)
    INSERT INTO entitled.change_log (id, store, license_id, subscription_id, account, cause, before)
    VALUES (OLD.id, OLD.store, OLD.license_id, OLD.subscription_id, OLD.account, 'removed',
            coalesce((SELECT state FROM last), entitled.unverified_state(OLD.account)));
    RETURN NULL;
END
$$;

DROP TRIGGER IF EXISTS announce_removal ON entitled.licenses;
CREATE TRIGGER announce_removal AFTER DELETE ON entitled.licenses
    FOR EACH ROW EXECUTE FUNCTION entitled.announce_removal();

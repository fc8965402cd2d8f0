-- One check to enqueue. Without `urgent_lane` it is made in the background. Only a verdict whose
-- check began after `since` satisfies it.
CREATE OR REPLACE FUNCTION entitled.ask(
    store text, target bigint, source text, kind text DEFAULT 'own', urgent_lane text DEFAULT NULL,
    forced boolean DEFAULT false, prompted_by bigint DEFAULT NULL, since timestamptz DEFAULT NULL,
    not_before timestamptz DEFAULT NULL, attempts integer DEFAULT 0
) RETURNS entitled.ask
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(store, kind, target, source, urgent_lane, forced, prompted_by, since, not_before, attempts)::entitled.ask
$$;

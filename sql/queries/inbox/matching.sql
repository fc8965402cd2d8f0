-- Defines `matching`, the events that match a filter. The caller appends the rest of the statement. A condition whose
-- parameter is NULL is ignored, and costs nothing, because Postgres knows the parameter values when it plans the
-- statement.
WITH matching AS NOT MATERIALIZED (
    SELECT * FROM entitled.webhook_inbox
    WHERE ($ids IS NULL OR id = ANY ($ids))
      -- The index on `event_id` has the store as its first column. Listing every store excludes no event, but lets
      -- Postgres use that index.
      AND ($event_id IS NULL
           OR event_id = $event_id AND trusted_store_id = ANY (ARRAY(SELECT store FROM entitled.stores)))
      AND ($store IS NULL OR trusted_store_id = $store)
      AND ($status IS NULL OR status = $status)
      AND ($source IS NULL OR source = $source)
      AND ($license_id IS NULL
           OR id = ANY (ARRAY(SELECT id FROM entitled.webhooks_naming('{data,license_id}', $license_id))))
      AND ($subscription_id IS NULL
           OR id = ANY (ARRAY(SELECT id FROM entitled.webhooks_naming('{data,subscription_id}', $subscription_id))))
      AND ($order_id IS NULL OR id = ANY (ARRAY(SELECT id FROM entitled.webhooks_naming('{data,order_id}', $order_id))))
      AND ($license IS NULL OR id = ANY (ARRAY(SELECT id FROM entitled.events_of($license))))
      AND ($since IS NULL OR created_at >= $since)
      AND ($until IS NULL OR created_at < $until)
)

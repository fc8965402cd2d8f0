-- Makes due one batch of the rows that came before the clock stepped back, which it may have done while no
-- instance ran. After a step that was seen, no time that anything waits for can be trusted.
WITH early AS MATERIALIZED (
    SELECT id FROM entitled.webhook_inbox
    WHERE status = 'pending' AND next_attempt_at > clock_timestamp()
      AND ($step_seen OR attempts = 0 AND created_at > clock_timestamp())
    LIMIT $limit FOR UPDATE SKIP LOCKED
), released AS (
    UPDATE entitled.webhook_inbox SET next_attempt_at = now() WHERE id = ANY (ARRAY(SELECT id FROM early))
), probed AS (
    UPDATE entitled.stores SET probe_at = now() WHERE probe_at > now() AND ($step_seen OR down_since > clock_timestamp())
)
SELECT count(*) FROM early

SELECT * FROM entitled.account_history
WHERE account = $account AND ($before IS NULL OR began_at < $before)
  AND ($at IS NULL OR began_at <= $at AND (ended_at IS NULL OR ended_at > $at))
ORDER BY began_at DESC
LIMIT $limit

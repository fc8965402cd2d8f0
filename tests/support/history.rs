//! What must hold of the history at any time, whatever has happened before.

use super::world::World;

/// Each query returns the accounts that break its rule.
const RULES: [(&str, &str); 5] = [
    (
        "events alternate: only `gained` finds an account without access",
        "SELECT account FROM (
             SELECT account, account_event, lag(account_event, 1, 'lost') OVER (PARTITION BY account ORDER BY cursor) AS last
             FROM entitled.changes WHERE account_event IS NOT NULL
         ) events
         WHERE (account_event = 'gained') <> (last IN ('lost', 'merged'))",
    ),
    (
        "replaying the events gives the gate's answer",
        "SELECT account FROM entitled.accounts FULL JOIN (
             SELECT DISTINCT ON (account) account, account_event IN ('gained', 'changed') AS has_access
             FROM entitled.changes WHERE account_event IS NOT NULL ORDER BY account, cursor DESC
         ) replayed USING (account)
         WHERE (entitled IS TRUE) <> (has_access IS TRUE)",
    ),
    (
        "the open period has what the gate gives",
        "SELECT account FROM (SELECT * FROM entitled.accounts WHERE entitled) gate
         FULL JOIN (SELECT * FROM entitled.account_history WHERE ended_at IS NULL) open USING (account)
         WHERE gate.entitlements IS DISTINCT FROM open.entitlements OR open.products <> ARRAY(
             SELECT DISTINCT product FROM entitled.entitlements e
             WHERE e.account = gate.account AND entitled AND product IS NOT NULL ORDER BY 1
         )",
    ),
    (
        "periods do not overlap",
        "SELECT account FROM (
             SELECT *, lead(began_at) OVER (PARTITION BY account ORDER BY began_at) AS next FROM entitled.account_history
         ) periods
         WHERE coalesce(ended_at, 'infinity') > next OR ended_at <= began_at OR (ended_at IS NULL) <> (cause IS NULL)",
    ),
    (
        "each period is opened and closed by one event, unless a merge has moved it",
        "SELECT account FROM (
             SELECT account, count(*) AS opened, count(ended_at) AS closed FROM entitled.account_history GROUP BY 1
         ) periods FULL JOIN (
             SELECT account, count(*) FILTER (WHERE account_event IN ('gained', 'changed')) AS opening,
                 count(*) FILTER (WHERE account_event IN ('changed', 'lost')) AS closing
             FROM entitled.changes WHERE account_event IS NOT NULL GROUP BY 1
         ) events USING (account)
         WHERE (opened, closed) IS DISTINCT FROM (opening, closing) AND NOT EXISTS (
             SELECT FROM entitled.audit WHERE action = 'merged' AND (detail = 'erased' OR account = ANY (string_to_array(detail, ' ')))
         )",
    ),
];

/// The feed must hold every change since the first, and nothing may be changing any more.
#[track_caller]
pub fn assert_agrees_with_the_feed_and_the_gate(world: &World) {
    world.await_published();
    for (rule, breaches) in RULES {
        assert_eq!(world.sql(breaches), "", "{rule}");
    }
}

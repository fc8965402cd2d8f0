use crate::support::world::World;
use serde_json::json;

#[test]
fn old_rows_are_pruned_unless_they_are_open_or_failed_and_unresolved() {
    let world = World::new();
    world.serve_licenses(2).stop();
    world.cli("store pause shop");
    world.sql(
        "UPDATE entitled.access SET verified_at = now() - interval '200 days' WHERE license = 2;
         DELETE FROM entitled.webhook_inbox;
         INSERT INTO entitled.webhook_inbox
             (trusted_store_id, event_type, status, background, target_kind, target_id, created_at, processed_at, outcome)
         SELECT 'shop', name, status, background, 'license', license, now() - age::interval,
             CASE WHEN status = 'done' THEN now() - age::interval END, CASE WHEN status = 'done' THEN 'checked' END
         FROM (VALUES
             ('old', 'done', false, 1, '91 days', 2500), ('recent', 'done', false, 1, '89 days', 1),
             ('old sweep', 'done', true, 1, '2 hours', 1), ('recent sweep', 'done', true, 1, '1 minute', 1),
             ('open', 'pending', false, 1, '150 days', 1), ('recent failure', 'failed', false, 1, '1 day', 1),
             ('moot failure', 'failed', false, 1, '100 days', 1), ('unresolved failure', 'failed', false, 2, '100 days', 1)
         ) AS rows (name, status, background, license, age, copies), generate_series(1, copies);
         UPDATE entitled.audit SET at = now() - interval '91 days' WHERE action <> 'paused'",
    );
    let _instance = world.serve();
    let kept =
        "SELECT string_agg(event_type, ', ' ORDER BY event_type) FROM entitled.webhook_inbox WHERE source = 'webhook'";
    world.await_sql(kept, "open, recent, recent failure, recent sweep, unresolved failure");
    world.await_sql("SELECT action FROM entitled.audit WHERE action <> 'grace_ended'", "paused");
}

#[test]
fn a_cursor_older_than_retention_is_gone_and_says_how_to_resync() {
    let world = World::new();
    let instance = world.serve_licenses(3);
    assert_eq!(instance.get("/v1/changes")["next"], "3");
    world.sql("UPDATE entitled.change_log SET at = now() - interval '91 days' WHERE cursor <= 2");
    world.await_sql("SELECT count(*) FROM entitled.changes", "1");

    for cursor in ["1", "4"] {
        let (status, problem) = instance.call(&format!("GET /v1/changes?after={cursor}"), json!(null));
        assert!(status == 410 && problem["detail"].as_str().unwrap().contains("after=latest"), "{problem}");
    }
    assert_eq!(instance.get("/v1/changes?after=2"), instance.get("/v1/changes"));
    assert_eq!(instance.get("/v1/changes?after=latest"), json!({"data": [], "next": "3"}));
}

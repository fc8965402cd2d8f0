//! The one function that says when a license is due and where it stands in the queue, as a table of cases.

use crate::support::world::World;

/// A license's facts are written as `name=value`. A time is an offset from now, such as `-90s`. Unless a case says
/// otherwise, the key is known and the settings are the defaults. License 1000 is swept after the whole interval.
const TIMES: [(&str, &str, &str); 35] = [
    // What has happened, its facts, and then: due, next check, source.
    ("imported", "owed_since=0s", "0s 0s import"),
    ("plainly valid", "valid=t verified_at=-1h", "23h 23h sweep"),
    ("another license is swept earlier", "license=1001 valid=t verified_at=0s", "20h17m9s 20h17m9s sweep"),
    ("an import's first denial", "valid=f verified_at=0s denied_since=0s", "24h 24h sweep"),
    ("a loss", "valid=f verified_at=0s denied_since=0s last_valid_entitlements={}", "30s 30s sweep"),
    ("a loss an hour ago", "valid=f verified_at=0s denied_since=-1h last_valid_entitlements={}", "2h 2h sweep"),
    ("an expiry ahead", "valid=t verified_at=0s expires_at=1h", "1h1s 1h1s expiry"),
    ("valid past its expiry", "valid=t verified_at=0s expires_at=-2h", "4h 4h sweep"),
    ("an expiry that follows the clock", "valid=t verified_at=0s expires_at=9s expiry_recedes=t", "24h 24h sweep"),
    ("a webhook's row has the first try", "valid=t verified_at=-1h webhook_at=-1s owed_since=-9s", "-9s 29m51s sweep"),
    ("an answered webhook", "valid=t verified_at=0s webhook_at=-1s", "29s 29s settle"),
    ("a webhook ten minutes ago", "valid=t verified_at=0s webhook_at=-10m", "20m 20m settle"),
    ("a webhook 13 hours ago", "valid=t verified_at=0s webhook_at=-13h", "24h 24h sweep"),
    ("a request starts no grace", "valid=t verified_at=0s check_wanted=t", "24h 0s sweep"),
    ("a pasted key is denied", "key_state=pasted valid=f verified_at=0s pasted_at=0s", "24h 30s sweep"),
    ("pasted days ago", "key_state=pasted valid=f verified_at=0s pasted_at=-96h", "24h 24h sweep"),
    ("a doubted denial", "valid=f verified_at=0s pasted_at=-50m denial_doubted=t", "24h 5m sweep"),
    ("doubted for over an hour", "valid=f verified_at=0s pasted_at=-2h denial_doubted=t", "24h 4h sweep"),
    ("a new key is refused", "valid=t verified_at=-1h pasted_at=-1m refused_at=0s", "23h 2m sweep"),
    ("an unmapped event", "valid=f verified_at=-1h unmapped_at=0s", "23h 0s sweep"),
    ("an unmapped event just after a check", "valid=f verified_at=-10s unmapped_at=0s", "23h59m50s 20s sweep"),
    ("an unmapped event is followed up", "valid=f verified_at=0s unmapped_at=-1m", "24h 2m sweep"),
    ("a first fault", "valid=t verified_at=-24h failing_since=0s failed_at=0s", "0s 1m30s sweep"),
    ("faults for an hour", "valid=t verified_at=-25h failing_since=-1h failed_at=0s", "-1h 2h1m30s sweep"),
    ("faults near the end of grace", "valid=t verified_at=-94h failing_since=-70h failed_at=0s", "-70h 1h sweep"),
    ("a Retry-After", "valid=t verified_at=-24h failing_since=0s failed_at=0s retry_at=1h", "0s 1h sweep"),
    ("a denial to be said again", "valid=t verified_at=-24h failed_at=0s first_denied_at=0s", "0s 30s sweep"),
    ("a paste meets faults", "key_state=pasted owed_since=-50m pasted_at=-50m failed_at=0s", "-50m 5m sweep"),
    ("a paste fails for days", "key_state=pasted owed_since=-96h pasted_at=-96h failed_at=0s", "-96h 24h sweep"),
    ("a paste restarts the pauses", "owed_since=-9h failing_since=-9h pasted_at=0s failed_at=0s", "-9h 1m30s import"),
    ("a gap moves grace, and no check", "valid=t verified_at=-120h excused_until=0s", "0s -96h sweep"),
    ("grace was used before a gap", "valid=t verified_at=-150h excused_until=-6h", "-6h -126h sweep"),
    ("an expiry in a gap", "valid=t verified_at=-120h expires_at=-100h excused_until=0s", "0s -99h59m59s expiry"),
    (
        "faults after a gap",
        "valid=t verified_at=-120h excused_until=-71h failing_since=-71h failed_at=0s",
        "-71h 30m sweep",
    ),
    ("a verdict after a gap", "valid=t verified_at=0s excused_until=-1h", "24h 24h sweep"),
];

/// When the license must next be looked at.
const REVIEWS: [(&str, &str); 6] = [
    ("valid=t verified_at=-1h", "23h"),
    ("valid=t verified_at=-25h", "0s"),
    // Its check is queued, so it is looked at again only in case that row is lost.
    ("valid=t verified_at=-25h reviewed_at=0s", "30m"),
    ("valid=t verified_at=-5750m reviewed_at=0s", "10m"),
    ("valid=t verified_at=-200h excused_until=-4315m reviewed_at=0s", "5m"),
    ("valid=t verified_at=-1h override_until=2h", "2h"),
];

/// From the first in the background queue to the last.
const QUEUE: [(&str, &str); 9] = [
    ("out of grace", "valid=t verified_at=-100h"),
    ("near the end of grace", "valid=t verified_at=-80h"),
    ("locked out, and named by a webhook", "valid=f verified_at=-31s webhook_at=-32s"),
    ("imported", "owed_since=0s"),
    ("valid, and due since a gap", "valid=t verified_at=-120h excused_until=0s"),
    ("valid, and overdue", "valid=t verified_at=-30h"),
    ("a loss to follow up", "valid=f verified_at=-30s denied_since=-30s last_valid_entitlements={}"),
    ("valid, and asked about early", "valid=t verified_at=-2h"),
    ("an old denial", "valid=f verified_at=-48h denied_since=-1000h"),
];

/// Selects `columns` from the license `a` with these facts, and from its schedule `s`.
fn select(world: &World, columns: &str, facts: &str) -> String {
    let defaults = "license=1000 key_state=known grace=72h settle=30s backoff_base=30s sweep_interval=24h \
        check_wanted=f denial_doubted=f expiry_recedes=f";
    let members = defaults.split(' ').chain(facts.split(' ')).map(|fact| match fact.split_once('=').unwrap() {
        (name, offset) if ["_at", "_since", "_until"].iter().any(|end| name.ends_with(end)) => {
            format!("'{name}', now() + interval '{offset}'")
        }
        (name, value) => format!("'{name}', '{value}'"),
    });
    world.sql(&format!(
        "SELECT {columns}
         FROM jsonb_populate_record(NULL::entitled.access, jsonb_build_object({})) a, entitled.schedule(a) s",
        Vec::from_iter(members).join(", ")
    ))
}

fn offset(seconds: &str) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds.parse().unwrap())).replace(' ', "")
}

fn seconds_until(time: &str) -> String {
    format!("floor(extract(epoch FROM {time} - now()))")
}

fn migrated() -> World {
    let world = World::new();
    world.cli("migrate");
    world
}

#[test]
fn the_facts_give_the_time_of_the_next_check() {
    let world = migrated();
    let columns = format!("{}, {}, s.source", seconds_until("s.due_at"), seconds_until("s.check_at"));
    let wrong = TIMES.iter().filter_map(|(case, facts, expected)| {
        let derived = select(&world, &columns, facts);
        let [due, check, source] = Vec::from_iter(derived.split('|'))[..] else { panic!("{case}: {derived}") };
        let signed = |seconds| offset(seconds).strip_suffix("ago").map_or(offset(seconds), |ago| format!("-{ago}"));
        let derived = format!("{} {} {source}", signed(due), signed(check));
        (derived != *expected).then(|| format!("{case}: {derived}, not {expected}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn the_facts_give_the_time_of_the_next_review() {
    let world = migrated();
    for (facts, expected) in REVIEWS {
        assert_eq!(offset(&select(&world, &seconds_until("s.review_at"), facts)), expected, "{facts}");
    }
}

#[test]
fn those_who_are_locked_out_go_first() {
    let world = migrated();
    let mut queue = QUEUE;
    queue.reverse();
    queue.sort_by_key(|(_, facts)| select(&world, &seconds_until("s.deadline"), facts).parse::<i64>().unwrap());
    assert_eq!(queue, QUEUE);
}

#[test]
fn no_writer_can_set_a_due_time_of_its_own() {
    let world = World::new();
    world.serve_licenses(1).stop();
    let before = world.sql("SELECT due_at, review_at FROM entitled.access");
    let patch = "UPDATE entitled.access SET due_at = now(), review_at = now() RETURNING due_at, review_at";
    assert_eq!(world.sql(patch), before);
}

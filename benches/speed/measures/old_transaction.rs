//! Steady load while an open transaction keeps vacuum from removing any dead row. It runs once.

use crate::rig::{Rig, deliveries::renewal, fill::INBOX, nginx::SEATS};
use crate::support::instance::Instance;
use crate::{plan::Plan, report::Row};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const SENDERS: u64 = 32;

pub fn measure(plan: Plan) -> Vec<Row> {
    let (seconds, rate, sample_every) = if plan.smoke { (2, 100, 1) } else { (300, 1000, 5) };
    let licenses = plan.size(100_000);
    let rig = Rig::new();
    // The default, so that most events cost a second check, as in production.
    rig.world.configure("checks.settle = '30s'");
    rig.fill_licenses(&["shop"], licenses, SEATS);
    rig.tidy();
    let daemon = rig.world.serve();
    let mut old = rig.world.postgres.connect();
    old.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()").unwrap();

    let (began, events) = (Instant::now(), seconds * rate);
    let pace = Pace { began, rate, events, licenses };
    let (peak, sent_in) = thread::scope(|scope| {
        let (pace, daemon) = (&pace, &daemon);
        let senders = Vec::from_iter((0..SENDERS).map(|first| scope.spawn(move || pace.send(daemon, first))));
        let backlogs = (1..=seconds / sample_every).map(|sample| {
            sleep_until(began + Duration::from_secs(sample * sample_every));
            let backlog = rig.count(&format!("{INBOX} WHERE processed_at IS NULL"));
            println!("  {} s: {backlog} open rows", sample * sample_every);
            backlog
        });
        (backlogs.max().unwrap(), senders.into_iter().map(|sender| sender.join().unwrap()).max().unwrap())
    });

    let seen: i64 = old.query_one(&format!("SELECT count(*) FROM {INBOX}"), &[]).unwrap().get(0);
    assert_eq!(seen, 0, "the old transaction kept its snapshot");
    assert_eq!(rig.count(&format!("{INBOX} WHERE source = 'webhook'")), events);
    assert_eq!(rig.count(&format!("{INBOX} WHERE outcome = 'unmapped' OR attempts > 0")), 0);
    let during = format!("in {seconds} s with an old transaction open");
    vec![
        Row::new(format!("Largest backlog {during}"), peak as f64, "rows"),
        Row::new(format!("Events taken {during}"), events as f64 / sent_in.as_secs_f64(), "/s"),
    ]
}

struct Pace {
    began: Instant,
    rate: u64,
    events: u64,
    licenses: u64,
}

impl Pace {
    /// Sends one sender's share on schedule, and returns when it finished.
    fn send(&self, daemon: &Instance, first: u64) -> Duration {
        for event in (first..self.events).step_by(SENDERS as usize) {
            sleep_until(self.began + Duration::from_secs_f64(event as f64 / self.rate as f64));
            assert_eq!(daemon.deliver("shop", &renewal(1 + event % self.licenses)), 200);
        }
        self.began.elapsed()
    }
}

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

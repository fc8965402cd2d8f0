//! Time that passes only when the test says so.
//!
//! The daemon schedules by Postgres's clock. That clock is slowed almost to a standstill, and is stepped forward only
//! when the daemon is idle. A starved daemon therefore makes the test slower, and makes no customer's wait longer.

use crate::support::PATIENCE;
use crate::support::world::World;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// This is the default, as are `backoff_base` and `sweep_interval`.
pub const SETTLE: Duration = Duration::from_secs(30);

/// The clock does not stop altogether, because the daemon orders events and verdicts by their times.
const SPEED: f64 = 0.003;

/// The short `lease` makes the daemon poll every 33 ms. It is harmless, because leases run out by Postgres's clock,
/// where 100 ms take 33 real seconds, and no lease is held across a step. The long `timeout` lets `WORK_LEFT` recognize
/// a probe that is under way. The rate is lifted, because a call that waited for a permit would wait for the clock.
const SETTINGS: &str = "checks = { settle = false, backoff_base = false, lease = '100ms', timeout = '10m' }
    stores.shop = { calls_per_second = 1000000, burst = 1000000 }";

/// Before version 15, Postgres sleeps while it waits for a table's statistics, and the slow clock stretches that sleep to
/// seconds. These tables are tiny, so the poll need not ask whether they have grown.
const READ_NO_STATISTICS: &str = "CREATE OR REPLACE FUNCTION entitled.outgrown_tables() RETURNS SETOF regclass
    LANGUAGE sql AS 'SELECT NULL::regclass WHERE false'";

/// A store has a `probe_at` only while it is down, and its rows then stay pending. A probe that is under way has moved
/// `probe_at` on by three times `timeout`, which is further than any pause between probes.
const WORK_LEFT: &str = "
    SELECT 'a review' FROM entitled.access WHERE review_at <= now()
    UNION SELECT 'a probe' FROM entitled.stores WHERE probe_at <= now() OR probe_at > now() + interval '20 minutes'
    UNION SELECT 'a leased row' FROM entitled.webhook_inbox WHERE status = 'processing'
    UNION SELECT 'a pending row' FROM entitled.webhook_inbox WHERE status = 'pending' AND next_attempt_at <= now()
        AND NOT EXISTS (SELECT FROM entitled.stores WHERE probe_at IS NOT NULL)";

const WEBHOOKS_TO_RECORD: &str =
    "UNION SELECT 'a webhook to record' FROM entitled.webhook_inbox WHERE NOT recorded_on_licenses";

const LATEST_STATEMENT: &str =
    "SELECT max(query_start) FROM pg_stat_get_activity(NULL) WHERE application_name = 'entitled'
    HAVING bool_and(state = 'idle')";

/// Some work, such as a round for unmapped events, does not show in `WORK_LEFT` until a poll has found it. So the daemon
/// is idle only when it has been seen to finish this many statements with no work left, which takes a few polls.
const IDLE_STATEMENTS: u32 = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(15);

pub struct Clock<'a> {
    world: &'a World,
    now: Duration,
}

impl<'a> Clock<'a> {
    /// Call this before the daemon starts, because slowing the clock sets it back.
    pub fn take_over(world: &'a World) -> Self {
        world.configure(SETTINGS);
        world.postgres.set_slow_clock(Duration::ZERO, SPEED);
        world.cli("migrate");
        world.sql(READ_NO_STATISTICS);
        Self { world, now: Duration::ZERO }
    }

    /// The sum of the steps so far.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Returns when the daemon has done all that is due by then.
    pub fn step_to(&mut self, time: Duration) {
        let read = || self.world.sql("SELECT extract(epoch FROM now())").parse::<f64>().unwrap();
        let before = read();
        self.world.postgres.set_slow_clock(time, SPEED);
        let error = read() - before - (time - self.now).as_secs_f64();
        assert!(error.abs() < 0.5, "libfaketime is not at work");
        self.now = time;
        self.await_idle();
    }

    pub fn await_idle(&self) {
        self.await_no_rows(&format!("{WORK_LEFT} {WEBHOOKS_TO_RECORD}"));
    }

    /// A webhook is recorded on its licenses only when it is a poll old, so a short step follows the work that the
    /// request caused.
    pub fn await_idle_after_request(&mut self) {
        self.await_no_rows(WORK_LEFT);
        self.step_to(self.now + Duration::from_secs(1));
    }

    fn await_no_rows(&self, work_left: &str) {
        let began = Instant::now();
        let (mut latest_statement, mut left) = (String::new(), String::new());
        let mut idle_statements = 0;
        while idle_statements < IDLE_STATEMENTS {
            // The status shows a rate that has fallen so far that a leased row waits for the clock.
            assert!(
                began.elapsed() < PATIENCE,
                "the daemon never became idle at {:?}, and has left: {left}\n{}",
                self.now,
                self.world.try_cli("status", "").out
            );
            sleep(BETWEEN_LOOKS);
            let statement = self.world.sql(LATEST_STATEMENT);
            if !statement.is_empty() && statement != latest_statement {
                latest_statement = statement;
                left = self.world.sql(work_left);
                idle_statements = if left.is_empty() { idle_statements + 1 } else { 0 };
            }
        }
    }
}

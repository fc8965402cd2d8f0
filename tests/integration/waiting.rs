//! How long a customer who has paid waits for access, while a store has troubles in a seeded order.
//! `ENTITLED_SEED` chooses the troubles and what the customers do.

mod clock;
mod customers;
mod trouble;

use crate::support::instance::Instance;
use crate::support::postgres::Postgres;
use crate::support::world::World;
use crate::support::{await_none, eventually_eq};
use clock::{Clock, SETTLE};
use customers::{Customers, Ids};
use std::time::Duration;
use trouble::Trouble;

/// The promise under test. A store's `Retry-After` is added to it.
const LONGEST_WAIT: Duration = SETTLE.saturating_mul(15);
const LONGEST_TROUBLE_IN_SETTLES: u32 = 40;
/// Customers go on acting for this long after a trouble, while the daemon may still think that the store is down.
const AFTERMATH_IN_SETTLES: u32 = 4;
/// A step delays whatever falls due within it, so steps are short while somebody's wait is being measured.
const SHORT_STEP: Duration = Duration::from_secs(5);
/// This is a default `sweep_interval`, and time to confirm a bare denial that the last sweep finds.
const HOURS_TO_AGREE: u32 = 26;

#[test]
fn nobody_waits_long_in_a_store_of_1_with_ids() {
    play(1, Ids::Known);
}

#[test]
fn nobody_waits_long_in_a_store_of_1_without_ids() {
    play(1, Ids::Unknown);
}

#[test]
fn nobody_waits_long_in_a_store_of_3_with_ids() {
    play(3, Ids::Known);
}

#[test]
fn nobody_waits_long_in_a_store_of_3_without_ids() {
    play(3, Ids::Unknown);
}

#[test]
fn nobody_waits_long_in_a_store_of_100_with_ids() {
    play(100, Ids::Known);
}

#[test]
fn nobody_waits_long_in_a_store_of_100_without_ids() {
    play(100, Ids::Unknown);
}

/// Plays one episode for each kind of trouble. What is printed is shown when the test fails.
fn play(size: usize, ids: Ids) {
    let seed = std::env::var("ENTITLED_SEED").map_or(1, |text| text.parse::<u64>().unwrap());
    println!("ENTITLED_SEED={seed}");
    // Each of the six tests gets a story of its own from the one seed.
    let mut random = fastrand::Rng::with_seed(seed.wrapping_mul(1000).wrapping_add(2 * size as u64 + ids as u64));
    let world = World::on(Postgres::start_with_a_clock());
    let clock = Clock::take_over(&world);
    let customers = Customers::import(&world, size, ids);
    let instance = world.serve();
    clock.await_idle();

    let mut troubles = Trouble::ALL;
    random.shuffle(&mut troubles);
    let mut story = Story { world: &world, instance, clock, customers, random, waits: Vec::new() };
    for trouble in troubles {
        story.play_episode(trouble);
    }
    story.assert_every_license_ends_as_the_store_has_it();

    let longest = story.waits.iter().max().expect("no customer was owed access, so this seed has tested nothing");
    println!("{} waits, the longest of {:.1} settles", story.waits.len(), longest.div_duration_f64(SETTLE));
}

struct Story<'a> {
    world: &'a World,
    instance: Instance,
    clock: Clock<'a>,
    customers: Customers<'a>,
    random: fastrand::Rng,
    waits: Vec<Duration>,
}

/// The end of a trouble, from which waits are measured.
#[derive(Clone, Copy)]
struct Recovery {
    at: Duration,
    longest_wait: Duration,
}

impl Story<'_> {
    fn play_episode(&mut self, trouble: Trouble) {
        let settles = self.random.u32(1..=LONGEST_TROUBLE_IN_SETTLES);
        println!("{:?}: {trouble:?} for {settles} settles", self.clock.now());
        self.customers.forget_claims();
        trouble.begin(self.world, &self.customers, &mut self.random);
        // Every episode begins with an action, so the first paste into an empty installation meets the first trouble.
        self.act();
        for _ in 0..settles {
            self.pass(SETTLE, None);
            if self.random.u8(..5) == 0 {
                self.act();
            }
        }

        println!("{:?}: the store is well", self.clock.now());
        Trouble::None.begin(self.world, &self.customers, &mut self.random);
        let recovery = Recovery { at: self.clock.now(), longest_wait: LONGEST_WAIT + trouble.retry_after() };
        for _ in 0..AFTERMATH_IN_SETTLES {
            if self.random.u8(..3) == 0 {
                self.act();
            }
            self.pass(SETTLE, Some(recovery));
        }
        self.pass(recovery.longest_wait, Some(recovery));
    }

    fn act(&mut self) {
        self.customers.act(&self.instance, self.clock.now(), &mut self.random);
        self.clock.await_idle_after_request();
    }

    /// No step passes over a late save or a deadline, so each of them takes effect at its exact time.
    fn pass(&mut self, length: Duration, recovery: Option<Recovery>) {
        let end = self.clock.now() + length;
        while self.clock.now() < end {
            let now = self.clock.now();
            let deadlines = recovery.map_or(Vec::new(), |recovery| self.judge(recovery));
            let step = if deadlines.is_empty() { SETTLE } else { SHORT_STEP };
            let stops = deadlines.into_iter().chain(self.customers.late_saves());
            let next = stops.filter(|&stop| stop > now).fold(end.min(now + step), Duration::min);
            self.customers.save_until(next);
            self.clock.step_to(next);
        }
        if let Some(recovery) = recovery {
            self.judge(recovery);
        }
    }

    /// The oracle for waiting. It fails if a customer lacks access at or after their deadline, and returns the
    /// deadlines of those who are still waiting.
    fn judge(&mut self, recovery: Recovery) -> Vec<Duration> {
        let now = self.clock.now();
        let mut deadlines = Vec::new();
        for (number, claim) in self.customers.claims() {
            let has_access = || customers::has_access(self.world, number);
            let since = claim.made_at.max(recovery.at);
            let deadline = since + recovery.longest_wait;
            if now >= deadline {
                // The clock stands meanwhile, so only work that is due already can still give access.
                let late = || format!("customer {number} has waited since {since:?}, and has no access at {now:?}");
                await_none(|| (!has_access()).then(late));
            }
            if !has_access() {
                deadlines.push(deadline);
            } else if !std::mem::replace(&mut claim.is_met, true) {
                self.waits.push(now - since);
            }
        }
        deadlines
    }

    /// The oracle for verdicts.
    fn assert_every_license_ends_as_the_store_has_it(&mut self) {
        for _ in 0..HOURS_TO_AGREE {
            self.clock.step_to(self.clock.now() + Duration::from_secs(3600));
        }
        // The manual says that no probe can pass in such a store, so that its denials wait for `--force`.
        if self.customers.store_finds_no_valid_license() {
            self.world.cli("license check --force --store shop");
        }
        let view = "SELECT account, reason FROM entitled.entitlements ORDER BY account::integer";
        eventually_eq(|| self.world.sql(view), self.customers.verdicts());
    }
}

//! The actors, the network and the store, as one queue of events.

use super::database::Database;
use super::judge::{Claim, Judge};
use super::scenario::{DATABASE_LATENCY, Scenario};
use crate::checking::batch::Batch;
use crate::checking::budget::Permits;
use crate::checking::check::{Answered, Controls, LicenseToCheck};
use crate::checking::checker::{Checker, Order, Recorded, Ticket};
use crate::checking::lanes::Room;
use crate::checking::turn::ClaimedRow;
use crate::checking::{between, later};
use crate::model::{Lane, Source, TargetKind};
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Question;
use crate::woonoow::fault::FaultKind;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const START: Timestamp = Timestamp::constant(1_900_000_000, 0);

enum Happening {
    Webhook,
    Poll,
    /// An order has reached the database.
    Arrived(Order),
    ProbePermit(Box<LicenseToCheck>),
    Claimed(Vec<ClaimedRow>, Room),
    Permitted(Permits),
    Answered(Ticket, Answered),
    Probed(Box<LicenseToCheck>, Answered),
    ControlsFound(Ticket, Controls),
    Recorded(Box<Batch>, bool),
    Alarm,
}

#[derive(Clone, Copy, PartialEq)]
enum Truth {
    Valid,
    Revoked,
    Deleted,
}

struct Instance {
    checker: Checker,
    waits: Vec<(Lane, Duration)>,
    claiming: bool,
    woken: bool,
}

struct World<'a> {
    scenario: &'a Scenario,
    random: fastrand::Rng,
    zero: Instant,
    now: Duration,
    queue: BTreeMap<(Duration, u64), (usize, Happening)>,
    serial: u64,
    fleet: Vec<Instance>,
    db: Database<'a>,
    truths: Vec<Truth>,
    judge: Judge<'a>,
}

pub fn run(scenario: &Scenario) -> Judge<'_> {
    let mut random = fastrand::Rng::with_seed(scenario.seed);
    let instance = |_| Instance {
        checker: Checker::new(scenario.rules, random.fork()),
        waits: Vec::new(),
        claiming: false,
        woken: false,
    };
    let mut world = World {
        scenario,
        fleet: (0..scenario.instances).map(instance).collect(),
        random,
        zero: Instant::now(),
        now: Duration::ZERO,
        queue: BTreeMap::new(),
        serial: 0,
        db: Database::new(scenario, START),
        truths: vec![Truth::Valid; scenario.licenses],
        judge: Judge::new(scenario),
    };
    (0..scenario.instances).for_each(|instance| world.after(DATABASE_LATENCY, instance, Happening::Poll));
    world.after(Duration::ZERO, 0, Happening::Webhook);
    while let Some(((now, _), (instance, happening))) =
        world.queue.pop_first().filter(|((now, _), _)| *now < scenario.length)
    {
        world.judge.pass_time(now, !world.db.is_held() && !world.is_out());
        (world.now, world.db.now) = (now, later(START, now));
        world.db.paused = scenario.pauses.iter().any(|pause| pause.contains(&now));
        world.happen(instance, happening);
        world.advance(instance);
    }
    let stuck = world.db.breaker.down_since.is_some_and(|since| between(since, world.db.now) > scenario.length / 3);
    assert!(!stuck, "the breaker stayed open");
    world.judge.close();
    world.judge
}

impl World<'_> {
    fn after(&mut self, delay: Duration, instance: usize, happening: Happening) {
        self.serial += 1;
        self.queue.insert((self.now + delay, self.serial), (instance, happening));
    }

    fn by_network(&mut self, instance: usize, happening: Happening) {
        let delay = DATABASE_LATENCY.mul_f64(0.1 + 0.8 * self.random.f64());
        self.after(delay, instance, happening);
    }

    fn is_out(&self) -> bool {
        self.scenario.outages.iter().any(|outage| outage.contains(&self.now))
    }

    fn advance(&mut self, instance: usize) {
        for order in self.fleet[instance].checker.advance(self.zero + self.now) {
            match order {
                Order::AdvanceAt(at) => self.after(at - self.zero - self.now, instance, Happening::Alarm),
                Order::Claim => self.claim(instance),
                Order::Call(ticket, question) => {
                    let answered = self.call(&question, ticket.began);
                    self.after(answered.took, instance, Happening::Answered(ticket, answered));
                }
                order => self.by_network(instance, Happening::Arrived(order)),
            }
        }
    }

    fn happen(&mut self, instance: usize, happening: Happening) {
        let (checker, now) = (&mut self.fleet[instance].checker, self.zero + self.now);
        match happening {
            Happening::Webhook => self.webhook(),
            Happening::Poll => self.poll(instance),
            Happening::Arrived(order) => self.serve(instance, order),
            Happening::ProbePermit(license) => match self.db.take_permits(1, true) {
                permits @ Permits { granted: 0, .. } => {
                    self.after(permits.next_in() + DATABASE_LATENCY, instance, Happening::ProbePermit(license));
                }
                Permits { at, .. } => {
                    let answered = self.call(&license.question, at);
                    self.after(answered.took, instance, Happening::Probed(license, answered));
                }
            },
            Happening::Claimed(rows, room) => {
                checker.claimed(rows, &room);
                self.fleet[instance].claiming = false;
                if self.fleet[instance].woken {
                    self.claim(instance);
                }
            }
            Happening::Permitted(permits) => checker.permitted(Some(permits), now),
            Happening::Answered(ticket, answered) => checker.answered(ticket, answered),
            Happening::Probed(license, answered) => checker.probed(&license, answered),
            Happening::ControlsFound(ticket, controls) => checker.controls_found(ticket, Ok(controls)),
            Happening::Recorded(aside, troubled) => checker.recorded(Some(Recorded { aside: *aside, troubled }), now),
            Happening::Alarm => {}
        }
    }

    fn serve(&mut self, instance: usize, order: Order) {
        let reply = match order {
            Order::TakePermits(wanted) => Happening::Permitted(self.db.take_permits(wanted, false)),
            Order::FindControls(wanted) => Happening::ControlsFound(wanted.ticket, self.db.find_controls(&wanted)),
            Order::Record { mut batch, troubled } => {
                // Now and then someone else has a license locked.
                let (mut aside, was_down) = (Batch::default(), self.db.breaker.down_since.is_some());
                batch.set_aside(
                    &Vec::from_iter(batch.verdicts.keys().copied().filter(|_| self.random.u8(..) == 0)),
                    &mut aside,
                );
                let doubted = batch.faults.iter().filter(|(_, new)| new.fault.denied_at.is_some());
                let checks = batch
                    .verdicts
                    .iter()
                    .map(|(id, new)| (id, &new.origin))
                    .chain(doubted.map(|(id, new)| (id, &new.origin)));
                checks.for_each(|(id, origin)| self.judge.checked(id.0 as usize, between(START, origin.began)));
                self.db.record(*batch, troubled, &mut self.random);
                if !was_down && self.db.breaker.down_since.is_some() {
                    self.judge.breaker_opened();
                }
                Happening::Recorded(aside.into(), self.db.breaker.is_troubled())
            }
            Order::Call(..) | Order::Claim | Order::AdvanceAt(_) => unreachable!("not for the database"),
        };
        self.by_network(instance, reply);
    }

    fn claim(&mut self, instance: usize) {
        let Instance { checker, waits, claiming, woken } = &mut self.fleet[instance];
        *woken = *claiming;
        if let Some(room) = (!*claiming).then(|| checker.room(waits)).filter(|room| !room.is_none()) {
            *claiming = true;
            let rows = self.db.claim(&room);
            self.by_network(instance, Happening::Claimed(rows, room));
        }
    }

    fn poll(&mut self, instance: usize) {
        for index in self.db.review() {
            let license = &self.db.licenses[index];
            let has_access = license.known.last.valid == Some(true);
            self.judge.owe(
                index,
                if license.next_check.1 == Source::Settle { Claim::Settle } else { Claim::Sweep { has_access } },
            );
        }
        self.fleet[instance].waits = self.db.waits();
        if !self.fleet[instance].waits.is_empty() {
            self.claim(instance);
        }
        let lease = 2 * self.scenario.latency + Duration::from_secs_f64(2.0 / self.scenario.rules.calls_per_second);
        if let Some(license) = self.db.take_probe(lease) {
            self.by_network(instance, Happening::ProbePermit(license.into()));
        }
        self.after(self.scenario.poll_interval(), instance, Happening::Poll);
    }

    /// The store changes a license, and says so.
    fn webhook(&mut self) {
        let Scenario { licenses, seats, without_ids, broken, load, instances, .. } = self.scenario;
        // A broken license is never satisfied, so it would need a call for each of a flood of events.
        let first =
            if self.random.f64() < 0.02 / load { 0 } else { broken.end.next_multiple_of(*seats).min(licenses - 1) };
        let license = self.random.usize(first..*licenses);
        let deleted = self.truths.iter().filter(|&&truth| truth == Truth::Deleted).count();
        self.truths[license] = match self.random.u8(..20) {
            0 if deleted < 2 => Truth::Deleted,
            1..=4 => Truth::Revoked,
            _ => Truth::Valid,
        };
        let (target, claim) = match self.random.u8(..10) {
            _ if without_ids.contains(&license) => ((TargetKind::License, license), Claim::UnmappedEvent),
            0 => ((TargetKind::Subscription, license / seats), Claim::SubscriptionWebhook),
            _ => ((TargetKind::License, license), Claim::Webhook),
        };
        let unmapped = without_ids.contains(&license).then_some(license);
        self.db.targets(target).into_iter().chain(unmapped).for_each(|license| self.judge.owe(license, claim));
        self.db.deliver(target);
        let instance = self.random.usize(..*instances);
        self.claim(instance);
        let pause = self.scenario.round().mul_f64(2.0 * self.random.f64() / load / *licenses as f64);
        self.after(pause, instance, Happening::Webhook);
    }

    fn call(&mut self, question: &Question, began: Timestamp) -> Answered {
        self.judge.call();
        let license: usize = question.license_key.expose_secret().parse().unwrap();
        let truth = self.truths[license];
        let reading = if self.is_out() || self.scenario.broken.contains(&license) {
            Err(FaultKind::ServerError.because("simulated"))
        } else {
            Ok(Verdict { valid: truth == Truth::Valid, bare: truth == Truth::Deleted, ..Verdict::default() })
        };
        Answered { began, took: self.scenario.latency.mul_f64(0.5 + self.random.f64() / 2.0), reading, answer: None }
    }
}

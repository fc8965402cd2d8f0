//! What the customers do, and what the store knows about them. A customer's number is also their account and their ids.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Without ids, the promise covers the ten licenses that were denied or pasted last. So no more customers than that act.
const MOST_ACTORS: usize = 10;
/// So many of a large store's other customers lapsed long ago. The daemon has to prefer the actors to them.
const FORMER_CUSTOMERS: usize = 20;

/// Whether imports, pastes and the store's answers carry ids. Webhooks always do.
#[derive(Clone, Copy, PartialEq)]
pub enum Ids {
    Known,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Paid,
    Expired,
    DeniedBarely,
}

/// A customer who has pasted a valid key, or whose payment a webhook has reported, is owed access.
pub struct Claim {
    pub made_at: Duration,
    pub is_met: bool,
}

struct Customer {
    number: usize,
    standing: Standing,
    claim: Option<Claim>,
    /// When the store will save a payment whose webhook it has sent already.
    late_save: Option<Duration>,
}

pub struct Customers<'a> {
    world: &'a World,
    ids: Ids,
    size: usize,
    /// The actors are the last `MOST_ACTORS`.
    registered: Vec<Customer>,
    next_number: usize,
    bare_denials: Arc<Mutex<HashSet<String>>>,
}

pub fn has_access(world: &World, number: usize) -> bool {
    world.sql(&format!("SELECT entitled FROM entitled.accounts WHERE account = '{number}'")) == "t"
}

impl<'a> Customers<'a> {
    /// The last license is left for a paste, so the store of one begins as an empty installation.
    pub fn import(world: &'a World, size: usize, ids: Ids) -> Self {
        let mut customers =
            Self { world, ids, size, registered: Vec::new(), next_number: 1, bare_denials: Arc::default() };
        let mut file = String::from("license_key,account,license_id,subscription_id\n");
        for place in 0..size - 1 {
            let is_former = place < FORMER_CUSTOMERS && place + MOST_ACTORS < size;
            let number = customers.add(if is_former { Standing::Expired } else { Standing::Paid });
            let id = if ids == Ids::Known { number.to_string() } else { String::new() };
            file += &format!("{},{number},{id},{id}\n", key(number));
        }
        if size > 1 {
            world.try_cli("license import -", file).succeeded();
        }
        customers
    }

    /// One customer pastes a key, lapses or pays. Nobody who is waiting for access lapses or leaves, because that would
    /// hide how long the wait is.
    pub fn act(&mut self, instance: &Instance, now: Duration, random: &mut fastrand::Rng) {
        if self.registered.len() < self.size {
            return self.paste(instance, now);
        }
        let is_waiting = |place: usize| self.registered[place].claim.as_ref().is_some_and(|claim| !claim.is_met);
        let (paid, lapsed): (Vec<_>, Vec<_>) = (self.actors().filter(|&place| !is_waiting(place)))
            .partition(|&place| self.registered[place].standing == Standing::Paid);
        match (random.u8(..8), random.choice(lapsed), random.choice(paid)) {
            (0..5, Some(place), _) => self.pay(place, instance, now, random),
            (0..6, _, Some(place)) => self.lapse(place, instance, now, random),
            (_, _, Some(place)) | (_, Some(place), None) => {
                self.erase(place, instance, now);
                self.paste(instance, now);
            }
            (_, None, None) => println!("{now:?}: every actor is waiting"),
        }
    }

    /// This makes room for a newcomer, so that the store keeps its size.
    fn erase(&mut self, place: usize, instance: &Instance, now: Duration) {
        let leaver = self.registered.remove(place).number;
        println!("{now:?}: customer {leaver} is erased");
        let (status, reply) = instance.call(&format!("DELETE /v1/accounts/{leaver}"), Value::Null);
        assert!(status < 300, "{status} {reply}");
    }

    fn paste(&mut self, instance: &Instance, now: Duration) {
        let number = self.add(Standing::Paid);
        println!("{now:?}: customer {number} pastes a key");
        let license = json!({"store": "shop", "license_key": key(number), "account": number.to_string()});
        let (status, reply) = instance.call("POST /v1/licenses", self.with_ids(license, number));
        assert!(status < 300, "{status} {reply}");
        self.registered.last_mut().unwrap().claim = Some(Claim { made_at: now, is_met: false });
    }

    fn lapse(&mut self, place: usize, instance: &Instance, now: Duration, random: &mut fastrand::Rng) {
        let standing = if random.bool() { Standing::Expired } else { Standing::DeniedBarely };
        self.save(place, standing);
        let customer = &mut self.registered[place];
        println!("{now:?}: customer {} lapses as {standing:?}", customer.number);
        customer.claim = None;
        instance.notify("subscription.status_changed", json!({"subscription_id": customer.number}));
    }

    fn pay(&mut self, place: usize, instance: &Instance, now: Duration, random: &mut fastrand::Rng) {
        let lag = random.bool().then(|| Duration::from_secs(random.u64(1..=super::SETTLE.as_secs())));
        if lag.is_none() {
            self.save(place, Standing::Paid);
        }
        let customer = &mut self.registered[place];
        println!("{now:?}: customer {} pays, which is saved after {:?}", customer.number, lag.unwrap_or_default());
        customer.late_save = lag.map(|lag| now + lag);
        customer.claim = Some(Claim { made_at: now, is_met: false });
        instance.notify("license.renewed", json!({"license_id": customer.number, "subscription_id": customer.number}));
    }

    pub fn late_saves(&self) -> impl Iterator<Item = Duration> {
        self.registered.iter().filter_map(|customer| customer.late_save)
    }

    /// The store saves the payments that it is to have saved by this time.
    pub fn save_until(&mut self, time: Duration) {
        for place in self.actors() {
            if self.registered[place].late_save.take_if(|at| *at <= time).is_some() {
                self.save(place, Standing::Paid);
            }
        }
    }

    /// Each claim comes with its customer's number. A payment counts only once the store has saved it.
    pub fn claims(&mut self) -> impl Iterator<Item = (usize, &mut Claim)> {
        let paid = self.registered.iter_mut().filter(|customer| customer.standing == Standing::Paid);
        paid.filter_map(|customer| Some((customer.number, customer.claim.as_mut()?)))
    }

    /// A claim does not outlast its episode, because "unknown key" rightly denies a store's only valid license.
    pub fn forget_claims(&mut self) {
        self.registered.iter_mut().for_each(|customer| customer.claim = None);
    }

    /// The keys that the store denies with only a message. The set follows what the customers do.
    pub fn bare_denials(&self) -> Arc<Mutex<HashSet<String>>> {
        self.bare_denials.clone()
    }

    pub fn store_finds_no_valid_license(&self) -> bool {
        self.registered.iter().all(|customer| customer.standing != Standing::Paid)
    }

    /// A line `account|reason` for each license, as the view should have it.
    pub fn verdicts(&self) -> String {
        let lines = self.registered.iter().map(|customer| {
            format!("{}|{}", customer.number, if customer.standing == Standing::Paid { "valid" } else { "denied" })
        });
        Vec::from_iter(lines).join("\n")
    }

    fn actors(&self) -> std::ops::Range<usize> {
        self.size.saturating_sub(MOST_ACTORS)..self.registered.len()
    }

    fn add(&mut self, standing: Standing) -> usize {
        let number = self.next_number;
        self.next_number += 1;
        self.registered.push(Customer { number, standing, claim: None, late_save: None });
        self.save(self.registered.len() - 1, standing);
        number
    }

    fn save(&mut self, place: usize, standing: Standing) {
        self.registered[place].standing = standing;
        let number = self.registered[place].number;
        let status = if standing == Standing::Paid { "active" } else { "expired" };
        self.world.store.set_record(&key(number), self.with_ids(json!({"status": status}), number));
        let mut bare_denials = self.bare_denials.lock().unwrap();
        if standing == Standing::DeniedBarely {
            bare_denials.insert(key(number));
        } else {
            bare_denials.remove(&key(number));
        }
    }

    fn with_ids(&self, mut object: Value, number: usize) -> Value {
        if self.ids == Ids::Known {
            object["license_id"] = number.into();
            object["subscription_id"] = number.into();
        }
        object
    }
}

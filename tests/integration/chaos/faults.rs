//! What goes wrong. Each fault is over when its function returns.

use super::traffic::{FAILING, Traffic};
use crate::support::instance::Instance;
use crate::support::link::Link;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use nix::sys::signal::Signal;
use serde_json::json;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Restart,
    Freeze,
    Reload,
    Pause,
    PostgresCrash,
    LinkReset,
    LinkSilent,
    StoreDown,
    StoreInMaintenance,
    StoreHangs,
    StoreForgetsEveryKey,
    StoreGarblesSomeKeys,
    LargeSubscriptionChanges,
}

/// Of the webhook listener and the API of each instance.
pub type Addresses = Arc<Mutex<[(String, String); 3]>>;

pub struct Fleet<'a> {
    world: &'a World,
    link: &'a Link,
    pub instances: [Instance; 3],
    pub addresses: Addresses,
}

impl Fault {
    pub const ALL: [Self; 14] = [
        Self::Kill,
        Self::Restart,
        Self::Freeze,
        Self::Reload,
        Self::Pause,
        Self::PostgresCrash,
        Self::LinkReset,
        Self::LinkSilent,
        Self::StoreDown,
        Self::StoreInMaintenance,
        Self::StoreHangs,
        Self::StoreForgetsEveryKey,
        Self::StoreGarblesSomeKeys,
        Self::LargeSubscriptionChanges,
    ];
}

pub fn pace(random: &mut fastrand::Rng) -> String {
    let [rate, burst, concurrency] =
        [[60, 150, 1000], [1, 10, 100], [1, 4, 16]].map(|choices| random.choice(choices).unwrap());
    format!("stores.shop = {{ calls_per_second = {rate}, burst = {burst}, concurrency = {concurrency} }}")
}

fn refuse_failing_keys(world: &World) {
    let failing = Vec::from_iter(FAILING.map(key));
    world.store.misbehave(move |call| failing.contains(&call.key).then(|| HttpResponse::Forbidden().body("<html>")));
}

fn address(instance: &Instance) -> (String, String) {
    (instance.webhooks.clone(), instance.api.clone())
}

impl<'a> Fleet<'a> {
    pub fn start(world: &'a World, link: &'a Link) -> Self {
        let instances = [world.serve(), world.serve(), world.serve()];
        world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE verified_at IS NULL", "0");
        refuse_failing_keys(world);
        Self { world, link, addresses: Arc::new(Mutex::new(instances.each_ref().map(address))), instances }
    }

    pub fn suffer(&mut self, fault: Fault, traffic: &Traffic, random: &mut fastrand::Rng) {
        let (world, which, a_while) = (self.world, random.usize(..3), Duration::from_millis(random.u64(100..1200)));
        let instance = &mut self.instances[which];
        let sick = |answer: fn(&str) -> Option<HttpResponse>| {
            world.store.misbehave(move |call| answer(&call.key));
            sleep(a_while);
            refuse_failing_keys(world);
        };
        match fault {
            Fault::Kill | Fault::Restart => {
                instance.signal(if matches!(fault, Fault::Kill) { Signal::SIGKILL } else { Signal::SIGTERM });
                let replaced = std::mem::replace(instance, world.serve());
                self.addresses.lock().unwrap()[which] = address(instance);
                assert_ne!({ replaced }.ended().code(), Some(70), "it hit a bug");
            }
            Fault::Freeze => {
                instance.signal(Signal::SIGSTOP);
                // Sometimes past its leases.
                sleep(3 * a_while);
                instance.signal(Signal::SIGCONT);
            }
            Fault::Reload => {
                world.configure(&pace(random));
                self.instances.iter().for_each(Instance::reload);
            }
            Fault::Pause => {
                let tell = |action| eventually(action, || world.try_cli(&format!("store {action} shop"), "").code == 0);
                tell("pause");
                sleep(a_while);
                tell("resume");
            }
            Fault::PostgresCrash => {
                world.postgres.crash();
                world.postgres.restart();
            }
            Fault::LinkReset => self.link.reset(),
            Fault::LinkSilent => {
                self.link.go_silent();
                eventually_eq(|| instance.status_of("/readyz"), 503);
                self.link.mend();
                // As keepalives would in time, so that no command waits for an hour.
                self.link.reset();
            }
            Fault::StoreDown => sick(|_| Some(HttpResponse::BadGateway().finish())),
            Fault::StoreInMaintenance => {
                sick(|_| Some(HttpResponse::ServiceUnavailable().insert_header(("Retry-After", "1")).finish()));
            }
            Fault::StoreForgetsEveryKey => {
                sick(|_| Some(HttpResponse::NotFound().json(json!({"code": "invalid_license"}))))
            }
            Fault::StoreGarblesSomeKeys => sick(|asked| {
                (1..=20)
                    .any(|license| asked == key(license))
                    .then(|| HttpResponse::Ok().json(json!({"status": "mystery"})))
            }),
            Fault::LargeSubscriptionChanges => traffic.change_large_subscription(random),
            Fault::StoreHangs => {
                world.store.freeze(true);
                sleep(2 * a_while);
                world.store.freeze(false);
            }
        }
    }
}

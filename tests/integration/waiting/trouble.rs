//! What goes wrong at the store.

use super::customers::Customers;
use crate::support::world::World;
use actix_web::HttpResponse;
use serde_json::json;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    FailsEveryCall,
    FailsHalfOfCalls,
    ForbidsOneKey,
    ForgetsEveryKey,
    Throttles,
    None,
}

impl Trouble {
    pub const ALL: [Self; 6] = [
        Self::FailsEveryCall,
        Self::FailsHalfOfCalls,
        Self::ForbidsOneKey,
        Self::ForgetsEveryKey,
        Self::Throttles,
        Self::None,
    ];

    pub fn retry_after(self) -> Duration {
        Duration::from_secs(matches!(self, Self::Throttles).into())
    }

    /// The trouble lasts until another begins.
    pub fn begin(self, world: &World, customers: &Customers, random: &mut fastrand::Rng) {
        // The first key that is asked about is forbidden, since that is most likely one whose customer has just acted.
        let forbidden_key = OnceLock::new();
        let bare_denials = customers.bare_denials();
        // The number of calls varies from run to run, and must not change what the customers do.
        let coin = Mutex::new(random.fork());
        world.store.misbehave(move |call| match self {
            Self::FailsEveryCall => Some(HttpResponse::BadGateway().finish()),
            Self::FailsHalfOfCalls if coin.lock().unwrap().bool() => Some(HttpResponse::BadGateway().finish()),
            Self::ForbidsOneKey if call.key == *forbidden_key.get_or_init(|| call.key.clone()) => {
                Some(HttpResponse::Forbidden().body("<html>"))
            }
            Self::ForgetsEveryKey => Some(HttpResponse::NotFound().json(json!({"code": "invalid_license"}))),
            Self::Throttles => {
                let retry_after = ("Retry-After", self.retry_after().as_secs());
                Some(HttpResponse::TooManyRequests().insert_header(retry_after).finish())
            }
            // The ledger gives every license a status, so a denial with only a message is answered here.
            _ if bare_denials.lock().unwrap().contains(&call.key) => {
                Some(HttpResponse::Ok().json(json!({"valid": false, "message": "This license cannot be used."})))
            }
            _ => None,
        });
    }
}

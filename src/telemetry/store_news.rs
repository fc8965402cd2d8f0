//! Writes the log entries about a store's condition: the store has gone down, has asked for fewer calls, has come back,
//! or has given denials that entitled does not believe.

use super::journal::{About, Topic};
use crate::woonoow::fault::{Fault, FaultKind};

pub fn down(store: &str, fault: &Fault) {
    if fault.kind == FaultKind::DenialUnconfirmed {
        let message = format_args!(
            "store {store} denies every license that was valid, so nobody is locked out; check client_domain and its \
             database, and if the denials are real, run `entitled license check --force --store {store}`"
        );
        return Topic::DenialsUnconfirmed.say(About::store(store), message);
    }
    let cause = fault.to_string();
    if fault.is_throttle() {
        let message =
            format_args!("store {store} has asked for fewer calls, so its checks wait and then go on more slowly");
        return Topic::StoreThrottled.say(About::store(store).because(&cause), message);
    }
    let message = format_args!("store {store} is down, and valid licenses are in grace: {cause}");
    Topic::StoreDown.say(About::store(store).because(&cause), message);
}

pub fn back(store: &str) {
    Topic::StoreBack.say(About::store(store), format_args!("store {store} is back, and checks go on"));
}

pub fn distrusted(store: &str) {
    let message = format_args!(
        "store {store} has called a valid license unknown, so its bare denials are no verdict for a while"
    );
    Topic::StoreDistrusted.say(About::store(store), message);
}

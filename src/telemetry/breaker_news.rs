//! What the journal says when a store's breaker changes.

use super::journal::{About, Topic};
use crate::checking::breaker::Breaker;
use jiff::Timestamp;

pub fn tell(store: &str, (before, after): &(Breaker, Breaker)) {
    let about = About::store(store);
    match (before.down_since, after.down_since) {
        (None, Some(_)) => {
            let cause = after.last_fault.as_deref().unwrap_or_default();
            let message = format_args!("store {store} is down, and valid licenses are in grace: {cause}");
            Topic::StoreDown.say(about.because(cause), message);
        }
        (Some(_), None) => Topic::StoreBack.say(about, format_args!("store {store} is back, and checks go on")),
        _ => {}
    }
    if after.denials_unconfirmed && !before.denials_unconfirmed {
        let message = format_args!(
            "store {store} denies licenses that were valid, and its controls too, so nobody is locked out; \
             check client_domain and its database, and if the denials are real, run `entitled license check --force --store {store}`"
        );
        Topic::DenialsUnconfirmed.say(about, message);
    }
    if after.distrusted_until > before.distrusted_until && before.distrusted_until < Some(Timestamp::now()) {
        let message = format_args!(
            "store {store} has called a valid license unknown, so its bare denials are no verdict for a while"
        );
        Topic::StoreDistrusted.say(about, message);
    }
}

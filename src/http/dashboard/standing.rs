//! Writes the summary at the top of a customer's page. The summary says whether the customer has access, and what that
//! access includes. It also gives the reason, and says what support staff can do.

use super::wording;
use crate::config::Config;
use crate::model::{License, NewKey, Reason};
use crate::time::words::time;
use crate::woonoow::answer::OTHER_PRODUCT;
use jiff::Timestamp;

pub struct Standing {
    pub headline: String,
    pub goods: Option<String>,
    pub why: String,
    pub advice: String,
}

/// Returns the license that best explains why the account has access, or why it has none. Only licenses whose
/// `entitled` equals `has_access` are considered. Returns `None` if there is no such license, which can happen because
/// `licenses` is only one page of the account's licenses.
pub fn most_telling(licenses: &[License], has_access: bool) -> Option<&License> {
    licenses.iter().filter(|license| license.entitled == has_access).max_by_key(|license| {
        (
            license.is_valid_by_itself(),
            license.reason == Reason::GraceExpired,
            license.entitled_until.unwrap_or(Timestamp::MAX),
            license.reason == Reason::Unverified,
            license.last_valid_entitlements.as_ref().and(license.denied_since),
        )
    })
}

/// Returns whether activating the key at the store might turn the store's refusal into a valid verdict. That is so if
/// the store has refused the license's new identity. It is also so if the store has denied the license, and the
/// denial's status is missing or may mean "not activated".
pub fn may_need_activation(license: &License, config: &Config) -> bool {
    let is_denied = license.reason == Reason::Denied || license.store_disagrees;
    config.stores.get(license.store.as_str()).is_some_and(|store| {
        let shape = &store.client.endpoint().shape;
        license.identity_refused || is_denied && shape.may_need_activation(license.store_status.as_deref())
    })
}

/// Returns the store's last verdict as a sentence.
pub fn verdict(license: &License) -> String {
    let is_denied = license.reason == Reason::Denied || license.store_disagrees;
    let answer = if is_denied { "no" } else { "yes" };
    let message = license.store_message.as_deref().filter(|_| is_denied);
    match (license.store_status.as_deref(), message) {
        (Some(OTHER_PRODUCT), _) => {
            format!("The key is for another product, {}.", license.product.as_deref().unwrap_or_default())
        }
        (_, Some(message)) => format!("The store says no: “{}”.", message.trim_end_matches('.')),
        (Some(status), None) => format!("The store says {answer}: the license is “{status}”."),
        (None, None) if is_denied => "The store says no, and gives no reason.".to_owned(),
        (None, None) => "The store says yes.".to_owned(),
    }
}

impl Standing {
    /// Builds the summary. `telling` is the license that best explains why the customer has access or has none (see
    /// `most_telling`). The summary lists the products and entitlements of all `licenses` that give access.
    pub fn new(telling: &License, licenses: &[License], config: &Config) -> Self {
        let giving = || licenses.iter().filter(|license| license.entitled);
        let mut products = Vec::from_iter(giving().filter_map(|license| license.product.as_ref()));
        products.sort();
        products.dedup();
        Self {
            headline: headline(telling),
            goods: wording::goods(products, giving().map(|license| &license.entitlements)),
            why: why(telling) + change_of_identity(telling),
            advice: advice(telling, may_need_activation(telling, config)).to_owned(),
        }
    }

    /// Returns the summary for an account that has access, but only through a license that is not on the first page of
    /// its licenses.
    pub fn by_a_later_license() -> Self {
        Self {
            headline: wording::reason(Reason::Valid).to_owned(),
            goods: None,
            why: "A license that is not among the first gives it.".to_owned(),
            advice: "Open the license that they are asking about.".to_owned(),
        }
    }
}

fn headline(license: &License) -> String {
    let words = wording::reason(license.reason);
    match (license.reason, license.override_until.or(license.entitled_until)) {
        (Reason::Override | Reason::Grace, Some(until)) => format!("{words}, until {}", time(until)),
        _ => words.to_owned(),
    }
}

fn why(license: &License) -> String {
    let last_said_yes = format!("The store last said yes on {}", license.verified_at.map(time).unwrap_or_default());
    match license.reason {
        Reason::Valid | Reason::Denied => verdict(license),
        Reason::Grace => format!("{last_said_yes}, and a newer answer is overdue. They keep their access meanwhile."),
        Reason::GraceExpired => format!(
            "{last_said_yes}, and never said no. It has been silent for so long that their access ended on {}.",
            license.entitled_until.map(time).unwrap_or_default()
        ),
        Reason::Unverified => "Their key has been added, but the store has not yet said whether it is good.".to_owned(),
        Reason::Override if license.verified_at.is_none() => {
            "Someone gave it by hand. The store has not yet said whether their key is good.".to_owned()
        }
        Reason::Override if license.stale && !license.store_disagrees => {
            format!("Someone gave it by hand. {last_said_yes}, and a newer answer is overdue.")
        }
        Reason::Override => format!("Someone gave it by hand. {}", verdict(license)),
    }
}

fn change_of_identity(license: &License) -> &'static str {
    match license.new_key {
        Some(NewKey::Refused) => " The store has refused their new key, so the old one stays.",
        Some(NewKey::Pending) => " Their new key is waiting for the store's answer.",
        None if license.identity_refused => " The store has refused their new site, so the old one stays.",
        None => "",
    }
}

fn advice(license: &License, may_need_activation: bool) -> &'static str {
    match license.reason {
        Reason::Valid => "Nothing is needed. If something has just changed in the store, press Check now.",
        Reason::Grace => {
            "Nothing is needed yet: the store will be asked again automatically. If it has not answered when access is \
             about to end, give temporary access and tell an admin."
        }
        Reason::GraceExpired => {
            "This is not the customer's fault. Give temporary access now, and tell an admin that the store is silent. \
             Their own access comes back when the store says yes."
        }
        Reason::Unverified => {
            "If you can see that they have paid, give temporary access. Otherwise ask them to wait: the store is \
             asked again automatically, and they get access as soon as it says yes."
        }
        Reason::Denied if license.store_status.as_deref() == Some(OTHER_PRODUCT) => {
            "Ask them for the key that came with this product."
        }
        Reason::Denied if may_need_activation => {
            "Ask them to copy the key from the store again. If it is right, it may need activating, which an admin can \
             do. If they have paid, give temporary access meanwhile."
        }
        Reason::Denied => {
            "Look them up in the store. If the store is right, they need to renew or buy there. If it is wrong, have \
             it corrected, give temporary access meanwhile, and then press Check now."
        }
        Reason::Override if license.is_valid_by_itself() => {
            "Nothing is needed. The store says yes, so they keep their access when temporary access ends."
        }
        Reason::Override if license.store_disagrees => {
            "They lose access when this ends, unless the store says yes by then. Get it settled in the store, and then \
             press Check now. If that takes longer, give temporary access again."
        }
        Reason::Override => {
            "Nothing is needed yet. If the store is still silent when this is about to end, give temporary access \
             again and tell an admin."
        }
    }
}

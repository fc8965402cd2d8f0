//! Translates entitled's technical terms into words that support staff know. The dashboard's pages take their common
//! labels from here, so that a thing has the same name on all pages.

use crate::model::{Action, AuditEntry, Delay, Event, EventStatus, License, Outcome, Reason, Source, StoredJson};
use crate::model::{Cause, WebhookType, Word};
use crate::time::words::{Figure, time};
use jiff::Timestamp;
use serde_json::Value;

const LONGEST_FEATURES: usize = 300;

/// Returns the label for a license's `reason`. Each label begins with "Has" or "No", so that the label alone tells the
/// reader whether the customer has access.
pub fn reason(reason: Reason) -> &'static str {
    match reason {
        Reason::Valid => "Has access",
        Reason::Grace => "Has access, unconfirmed",
        Reason::Override => "Has temporary access",
        Reason::Unverified => "No access yet",
        Reason::Denied => "No access: store says no",
        Reason::GraceExpired => "No access: store is silent",
    }
}

pub fn source(source: Source) -> &'static str {
    match source {
        Source::Webhook => "Webhook",
        Source::Settle => "Follow-up check",
        Source::Registration => "Check of a pasted key",
        Source::Manual => "Requested check",
        Source::Sweep => "Routine check",
        Source::Expiry => "Check at expiry",
        Source::Import => "Check after import",
        Source::Replacement => "Check of a new key",
    }
}

pub fn status(status: EventStatus) -> &'static str {
    match status {
        EventStatus::Pending => "Waiting",
        EventStatus::Processing => "Running",
        EventStatus::Done => "Done",
        EventStatus::Failed => "Failed",
    }
}

pub fn outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Checked => "The store answered",
        Outcome::Coalesced => "Another check covered it",
        Outcome::Unmapped => "No license here is known to have its number",
        Outcome::NoVerdict => "The store gave no answer, and will be asked again",
        Outcome::Removed => "Its license was removed",
    }
}

pub fn action(action: Action) -> &'static str {
    match action {
        Action::Registered => "Key added",
        Action::Updated => "Details changed",
        Action::Valid => "Store says yes",
        Action::Denied => "Store says no",
        Action::NoVerdict | Action::Retry => "No answer",
        Action::Override => "Temporary access given",
        Action::OverrideCleared | Action::OverrideEnded => "Temporary access ended",
        Action::Mapped => "Number learned",
        Action::Unmapped => "No license matched",
        Action::GraceEnded => reason(Reason::GraceExpired),
        Action::IdentityRefused => "New site refused",
        Action::Paused => "Checks paused",
        Action::Resumed => "Checks resumed",
        Action::Acknowledged => "Alarm ended",
        Action::Probed => "Tried",
        _ => action.word(),
    }
}

/// Says what ended a period of an account's history.
pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Override => "Temporary access was given",
        Cause::OverrideCleared | Cause::OverrideEnded => "Temporary access ended",
        Cause::GraceEnded => "The store was silent for too long",
        Cause::AccountChanged => "A license changed accounts",
        Cause::Removed => "A license was removed",
        Cause::IdentityChanged => "Its key or site changed",
        _ => "The store's answer changed",
    }
}

/// Writes a count with its noun, as in `1,200 licenses`.
pub fn many(count: i64, noun: &str) -> String {
    format!("{} {noun}{}", count.grouped(), if count == 1 { "" } else { "s" })
}

/// Names a license by the store's `license_id`, if that is known. Our own id is not used, because no customer knows it.
pub fn license(license: &License) -> String {
    license.license_id.map_or("License without a number".to_owned(), |id| format!("License #{id}"))
}

/// Says what a customer has access to, as in `pro (seats: 5, sso)`. Returns `None` if the store has named no product
/// and no entitlement.
pub fn goods<'a>(
    products: impl IntoIterator<Item = &'a String>,
    entitlements: impl IntoIterator<Item = &'a StoredJson>,
) -> Option<String> {
    let products = Vec::from_iter(products.into_iter().map(String::as_str)).join(", ");
    // Entitlements with a number too large for `serde_json` are shown as they are stored.
    let in_words = |json: &StoredJson| json.to_string().parse().map_or_else(|_| json.to_string(), |it| features(&it));
    let mut features = listed(entitlements.into_iter().map(in_words));
    if features.len() > LONGEST_FEATURES {
        features.truncate(features.floor_char_boundary(LONGEST_FEATURES));
        features.push('…');
    }
    match (products.is_empty(), features.is_empty()) {
        (true, true) => None,
        (true, false) => Some(features),
        (false, true) => Some(products),
        (false, false) => Some(format!("{products} ({features})")),
    }
}

fn features(entitlements: &Value) -> String {
    match entitlements {
        Value::Null => String::new(),
        Value::Bool(is_included) => if *is_included { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => listed(items.iter().map(features)),
        Value::Object(members) => listed(members.iter().map(|(name, value)| match value {
            Value::Bool(true) | Value::Null => name.clone(),
            Value::Array(_) | Value::Object(_) => format!("{name}: [{}]", features(value)),
            _ => format!("{name}: {}", features(value)),
        })),
    }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items.filter(|item| !item.is_empty())).join(", ")
}

/// Says in plain words why a call to the store gave no verdict. `cause` is a `Fault` as text. Only the kind of fault at
/// the start of that text is used, because the details after it are of use only to engineers.
pub fn fault(cause: &str) -> &'static str {
    match cause.split(" (").next().unwrap_or_default() {
        "store unreachable" | "certificate refused" => "The store could not be reached",
        "timeout" => "The store took too long to answer",
        "maintenance" => "The store was in maintenance",
        "throttled" => "The store asked for fewer calls",
        "server error" => "The store showed an error",
        "denial unconfirmed" | "store distrusted" => "The store did not find the key, but seems to be broken",
        _ => "The store gave no usable answer",
    }
}

pub fn title(event: &Event) -> &str {
    match (event.source, WebhookType::from_word(&event.event_type)) {
        (Source::Webhook, Some(WebhookType::LicenseRenewed)) => "License renewed",
        (Source::Webhook, Some(WebhookType::LicenseRevoked)) => "License revoked",
        (Source::Webhook, Some(WebhookType::SubscriptionStatusChanged)) => "Subscription changed",
        (Source::Webhook, None) => &event.event_type,
        (other, _) => source(other),
    }
}

/// Names the license or subscription that an event is about, by the store's id.
pub fn target(event: &Event) -> Option<String> {
    let license = event.license_id.map(|id| format!("License #{id}"));
    license.or(event.subscription_id.map(|id| format!("Subscription #{id}")))
}

/// Says how an event ended. For an event without an outcome, says why its last attempt failed, or returns a dash.
pub fn result(event: &Event) -> &'static str {
    event.outcome.map(outcome).or(event.last_error.as_deref().map(fault)).unwrap_or("–")
}

/// Rewords an audit entry's detail for support staff. Returns `None` if the entry has no detail that is of use to them.
pub fn detail(entry: &AuditEntry) -> Option<String> {
    let detail = entry.detail.as_deref()?;
    match entry.action {
        // For a verdict, `detail` reads like "sweep check: the store says expired". Its first word names the check's
        // `Source`, except that a `replacement` check is recorded as `registration`.
        Action::Valid | Action::Denied => {
            let (word, status) = detail.split_once(" check: the store says ")?;
            let check = Source::from_word(word).map_or("Check", source);
            Some(if status == "yes" { format!("{check}.") } else { format!("{check}: the status is “{status}”.") })
        }
        Action::NoVerdict => Some(format!("{}.", fault(detail))),
        Action::Retry | Action::Failed => Some(format!("{}.", fault(detail.split_once(": ")?.1))),
        Action::Override | Action::OverrideEnded | Action::Paused | Action::Removed => Some(detail.to_owned()),
        Action::Activation => Some(detail.replacen('_', " ", 1)),
        Action::Probed => Some(if detail == "no_verdict" { "No answer." } else { "The store answered." }.to_owned()),
        Action::Acknowledged => {
            Some(format!("{} had lost access.", many(detail.split(' ').next()?.parse().ok()?, "customer")))
        }
        _ => None,
    }
}

/// Returns an audit entry's detail as it was recorded, for the actions whose detail is of use to engineers.
pub fn technical_detail(entry: &AuditEntry) -> Option<&str> {
    use Action::*;
    let is_technical = matches!(entry.action, NoVerdict | Retry | Failed | Updated | Mapped | KeyRefused);
    entry.detail.as_deref().filter(|_| is_technical)
}

pub fn filter(name: &str, value: &str) -> String {
    let name = match name {
        "entitled" => "Has access",
        "stale" => "The store's answer is overdue",
        "store_disagrees" => "Temporary access while the store says no",
        "store_status" => "Status in the store",
        "license_id" => return format!("License #{value}"),
        "subscription_id" => return format!("Subscription #{value}"),
        "license" => return "Of one license".to_owned(),
        "denied_since" => return format!("Lost access since {}", value.parse().map_or(value.to_owned(), time)),
        "limit" => "Rows per page",
        other => other,
    };
    let value = match value {
        "true" => "yes",
        "false" => "no",
        other => other,
    };
    format!("{name}: {value}")
}

/// Says why a check is waiting and, if the time is known, when the store will be asked. If checks are waiting at
/// several stores, the sentence gives only the number of stores.
pub fn delays(delays: &[Delay]) -> Option<String> {
    let when = |at: Timestamp| if at > Timestamp::now() { format!("on {}", time(at)) } else { "in a moment".into() };
    Some(match delays {
        [] => return None,
        [Delay { store, paused_at: Some(_), .. }] => {
            format!("A check is waiting, because checks of {store} are paused. An admin can resume them.")
        }
        [Delay { store, served: false, .. }] => {
            format!("A check is waiting, because entitled is not running for {store}.")
        }
        [Delay { store, probe_at: Some(at), throttled: true, .. }] => {
            format!(
                "A check is waiting, because the store {store} has asked for fewer calls. They go on {}.",
                when(*at)
            )
        }
        [Delay { store, probe_at: Some(at), .. }] => {
            format!("A check is waiting, because the store {store} is down. It will be tried again {}.", when(*at))
        }
        [Delay { next_attempt_at, .. }] => {
            format!("A check is waiting. The store will be asked {}.", when(*next_attempt_at))
        }
        several => format!("Checks are waiting at {} stores.", several.len()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::woonoow::fault::FaultKind::*;

    #[test]
    fn entitlements_are_written_as_a_list() {
        let of = |json: &str| goods(None, [&serde_json::from_str(json).unwrap()]);
        assert_eq!([of("{}"), of("[]")], [None, None]);
        assert_eq!(
            of(r#"{"api": false, "seats": 5, "sso": true, "zones": ["eu", "us"]}"#).unwrap(),
            "api: no, seats: 5, sso, zones: [eu, us]"
        );
    }

    #[test]
    fn the_common_faults_have_words_of_their_own() {
        for kind in
            [Unreachable, Certificate, Timeout, Maintenance, Throttled, ServerError, DenialUnconfirmed, Distrusted]
        {
            assert_ne!(fault(&kind.because("why").to_string()), fault(""), "{kind:?}");
        }
    }
}

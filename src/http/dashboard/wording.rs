//! The product's terms, in words that support staff know.

use crate::model::{Account, Action, AuditEntry, Delay, Event, EventStatus, License, Outcome, Reason, Source, Word};
use crate::operations::licenses::denial;
use crate::words::{ago, counted, time};
use jiff::Timestamp;

pub fn reason(reason: Reason) -> &'static str {
    match reason {
        Reason::Valid => "Valid",
        Reason::Grace => "Answer overdue",
        Reason::Override => "Let in by hand",
        Reason::Unverified => "No answer yet",
        Reason::Denied => "Denied",
        Reason::GraceExpired => "No answer in time",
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
        Outcome::Unmapped => "It is not known to name a registered license",
        Outcome::NoVerdict => "The store gave no answer, and will be asked again",
        Outcome::Removed => "Its license was removed",
    }
}

pub fn action(action: Action) -> &'static str {
    match action {
        Action::NoVerdict => "no answer",
        Action::Mapped => "store id learned",
        Action::Unmapped => "no license matched",
        Action::GraceEnded => "locked out",
        _ => action.word(),
    }
}

pub fn title(event: &Event) -> &str {
    if event.source == Source::Webhook { &event.event_type } else { source(event.source) }
}

/// A verdict's detail begins with the source of its check.
pub fn detail(entry: &AuditEntry) -> Option<String> {
    let detail = entry.detail.as_ref()?;
    let parts = detail.split_once(" check: ").filter(|_| matches!(entry.action, Action::Valid | Action::Denied));
    let reworded = parts.and_then(|(word, rest)| Some(format!("{}: {rest}", source(Source::from_word(word)?))));
    Some(reworded.unwrap_or_else(|| detail.clone()))
}

pub fn filter(name: &str, value: &str) -> String {
    let name = match name {
        "stale" => "Answer overdue",
        "store_disagrees" => "Let in against the store",
        "license_id" => "Store's license id",
        "subscription_id" => "Subscription",
        "denied_since" => return format!("Lost access since: {}", value.parse().map_or(value.to_owned(), time)),
        "limit" => "Rows a page",
        other => other,
    };
    format!(
        "{name}: {}",
        if value == "true" {
            "yes"
        } else if value == "false" {
            "no"
        } else {
            value
        }
    )
}

/// Why a check waits, and until when.
pub fn delay(delay: &Delay) -> String {
    let store = &delay.store;
    let when = |at: Timestamp| if at > Timestamp::now() { format!("at {}", time(at)) } else { "in a moment".into() };
    match *delay {
        Delay { paused_at: Some(at), .. } => {
            format!(
                "A check is waiting, because {store} was paused {}. It will be asked when an admin resumes it.",
                ago(Some(at))
            )
        }
        Delay { served: false, .. } => format!("A check is waiting, because entitled is not running for {store}."),
        Delay { probe_at: Some(at), throttled: true, .. } => {
            format!("A check is waiting, because {store} has asked for fewer calls. They go on {}.", when(at))
        }
        Delay { probe_at: Some(at), .. } => {
            format!(
                "A check is waiting, because {store} is down. It will be tried {}, and asked once it answers.",
                when(at)
            )
        }
        Delay { next_attempt_at, .. } => {
            format!("A check is waiting. {store} will be asked {}.", when(next_attempt_at))
        }
    }
}

/// Whether they have access and why, in one sentence.
pub fn account(account: &Account) -> String {
    let lasts_until = |license: &&License| license.entitled_until.unwrap_or(Timestamp::MAX);
    let most_telling =
        account.licenses.iter().filter(|license| license.entitled == account.access.entitled).max_by_key(|license| {
            (
                license.is_valid_by_itself(),
                lasts_until(license),
                license.reason == Reason::GraceExpired,
                license.reason == Reason::Unverified,
                license.last_valid_entitlements.as_ref().and(license.denied_since),
            )
        });
    let Some(license) = most_telling else {
        let words = if account.access.entitled {
            "Has access by a license on another page."
        } else {
            "No access: no license is registered for this account."
        };
        return words.into();
    };
    let (id, until) = (license.id, license.entitled_until.map_or("further notice".into(), time));
    match (license.reason, account.licenses.len()) {
        _ if license.is_valid_by_itself() => format!("Has access: the store says that license {id} is valid."),
        (Reason::Override, _) if license.override_until == license.entitled_until => {
            format!("Has access until {until}: someone let license {id} in by hand.")
        }
        (Reason::Valid | Reason::Grace | Reason::Override, _) => {
            format!("Has access until {until}: license {id} was valid, and the store's next answer is overdue.")
        }
        (Reason::GraceExpired, _) => {
            format!("No access: the store never denied license {id}, but has not answered for too long.")
        }
        (Reason::Unverified, _) => format!("No access yet: the store has not answered about license {id}."),
        (Reason::Denied, 1) => format!("No access by license {id}: {}.", denial(license)),
        (Reason::Denied, count) if account.next.is_none() => {
            format!(
                "No access by any of {}, the last being license {id}: {}.",
                counted(count as i64, "license"),
                denial(license)
            )
        }
        (Reason::Denied, _) => "No access: none of its licenses has any.".into(),
    }
}

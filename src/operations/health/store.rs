//! Finds the problems of one store, and gives each problem a severity, a cause and a remedy.

use super::{Problem, Problems, REJECTIONS_MATTER_FOR, age};
use crate::config::{Config, Store};
use crate::model::Health::{Critical, Warning};
use crate::model::{ProblemKind, Reason, Rejected, StoreStatus, Word};
use crate::operations::stores::Rejection;
use crate::time::duration;
use crate::time::words::{Figure, counted, time};
use crate::woonoow::answer::Products;
use jiff::Timestamp;
use std::time::Duration;

/// After entitled has failed to save a webhook delivery, the failure is reported as a problem for at most this long.
/// The store's first retries of a delivery come at shorter intervals than this. So if saving keeps failing, those first
/// retries renew the report before the report lapses.
const REFUSALS_MATTER_FOR: Duration = Duration::from_secs(15 * 60);
const STALLED_AFTER: Duration = Duration::from_secs(15 * 60);
/// How many licenses a store must have denied, with no license ever valid, before `NeverValid` is reported. Fewer
/// denials may just be mistyped keys.
const MANY: i64 = 20;
/// `OverridesEnding` is reported once this many customers depend on an override that ends within a day. One customer is
/// enough if that customer is counted in `unattended_overrides_ending`.
const LEAST_FOR_AN_ALARM: i64 = 5;
/// `WebhooksMissed` is reported once this many licenses have had a change that no webhook announced. A store may send
/// no webhook when its admin edits a license, so a single such change is not reported.
const LEAST_MISSED_WEBHOOKS: i64 = 2;
const MOST_PRODUCTS: usize = 20;

/// Describes whether webhook deliveries are being saved to the inbox. The fields cover all stores together.
#[derive(Clone, Copy)]
pub struct Inbox {
    pub last_stored_at: Option<Timestamp>,
    /// Whether entitled has lately failed to store deliveries, and a trial write to the inbox has just failed too.
    pub still_refuses: bool,
}

pub fn of_store(status: &StoreStatus, rejections: &[Rejection], inbox: Inbox, config: &Config) -> Vec<Problem> {
    let mut found = Problems::default();
    of_access(status, &mut found);
    config.stores.get(status.store.as_str()).into_iter().for_each(|settings| of_settings(status, settings, &mut found));
    of_calls(status, config, &mut found);
    of_work(status, &mut found);
    of_deliveries(status, rejections, inbox, &mut found);
    found.worst_first()
}

fn of_access(status: &StoreStatus, found: &mut Problems) {
    let store = &status.store;
    let let_in = |reason| format!("entitled license override --store {store} --reason {reason} --for 7d --note outage");
    if let Some(losses) = &status.loss_alarm {
        found.add(Critical, ProblemKind::LossAlarm, losses.cause(), losses.remedy(store));
    }
    if status.grace_expired > 0 {
        let cause = format!("Grace has ended for {}.", counted(status.grace_expired, "license"));
        found.add(
            Critical,
            ProblemKind::GraceEnded,
            cause,
            format!("To give access back: {}", let_in(Reason::GraceExpired)),
        );
    }
    if status.grace_ending > 0 {
        let cause = format!(
            "Grace ends within a day for {}, unless the store answers.",
            counted(status.grace_ending, "license")
        );
        found.add(
            Critical,
            ProblemKind::GraceEnding,
            cause,
            format!("If it cannot be mended in time: {}", let_in(Reason::Grace)),
        );
    }
    if let Some(until) = status.losses_overridden_until {
        // These customers depend on an override. Usually that is only a warning, because a few overrides that support
        // set for individual customers are no reason to page an operator. The problem is critical if many of the
        // overrides end within a day. It is also critical if even one unattended override, such as one from an import,
        // ends within a day.
        let is_critical = status.unattended_overrides_ending > 0 || status.overrides_ending >= LEAST_FOR_AN_ALARM;
        let (health, kind) = if is_critical {
            (Critical, ProblemKind::OverridesEnding)
        } else {
            (Warning, ProblemKind::LossesOverridden)
        };
        let cause = format!(
            "Only an override keeps {} in, against the store's word. The first ends at {}.",
            counted(status.losses_overridden, "customer"),
            time(until)
        );
        let remedy = format!("To see who: entitled license list --store {store} --reason override --all");
        found.add(health, kind, cause, remedy);
    }
    if status.long_expired > 0 {
        let cause =
            format!("It still calls {} valid over 30 days past expiry.", counted(status.long_expired, "license"));
        found.add(Warning, ProblemKind::LongExpired, cause, "Check its cron, and answer.expires_at.");
    }
}

fn of_settings(status: &StoreStatus, settings: &Store, found: &mut Problems) {
    if status.never_valid && status.count(Reason::Denied) >= MANY {
        found.add(
            Warning,
            ProblemKind::NeverValid,
            "It has denied every license.",
            "Check that they were activated with this client_domain.",
        );
    }
    if let Some(old) = &status.old_setting {
        let licenses = counted(status.identity_refused, "license");
        let cause = format!("It refuses the new settings for {licenses}, and calls them valid only with {old}.");
        found.add(Warning, ProblemKind::IdentityRefused, cause, "Activate them anew, or put that setting back.");
    }
    if settings.client.endpoint().products == Products::Unset && status.products.len() > 1 {
        let mut products = Vec::from_iter(&status.products);
        products.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        products.truncate(MOST_PRODUCTS);
        let counts = Vec::from_iter(products.iter().map(|(product, count)| format!("{product} ({})", count.grouped())))
            .join(", ");
        let list = toml::Value::from(Vec::from_iter(products.iter().map(|(product, _)| product.as_str())));
        let cause =
            format!("Its valid licenses are of {} products, and all give access: {counts}.", status.products.len());
        let remedy =
            format!("Keep your own in this line, and put it under [stores.{}]: products = {list}", settings.toml_key());
        found.add(Warning, ProblemKind::ProductsUnset, cause, remedy);
    }
}

fn of_calls(status: &StoreStatus, config: &Config, found: &mut Problems) {
    let store = &status.store;
    if status.denials_unconfirmed {
        let remedy = "Check client_domain and the store's database. Only if the denials are real";
        let remedy = format!("{remedy}: entitled license check --force --store {store}");
        found.add(Critical, ProblemKind::DenialsUnconfirmed, "It denies every license that was valid.", remedy);
    } else if let Some(down_for) = status.down_since.map(age) {
        let health = if down_for >= config.checks.down_alert { Critical } else { Warning };
        let cause =
            format!("Down for {}: {}.", duration::display(down_for), status.last_error.as_deref().unwrap_or_default());
        found.add(health, ProblemKind::StoreDown, cause, format!("To see its answer: entitled store probe {store}"));
    } else if let Some(rate) = status.throttled_to {
        let cause = format!("It has asked for fewer calls, and gets {:.1} a minute.", 60.0 * rate);
        let remedy = "The rate climbs back by itself. If this lasts, raise the store's limit for this host.";
        found.add(Warning, ProblemKind::Throttled, cause, remedy);
    }
    if status.distrusted_until.is_some() {
        let cause = "It has called a valid license unknown, so its denials without a status lock nobody out for now.";
        found.add(
            Warning,
            ProblemKind::Distrusted,
            cause,
            "Look for a failing database, replica or cache at the store.",
        );
    }
    // Choose which stale licenses to warn about. While the store keeps giving verdicts, a stale license may just be
    // waiting in a long queue, as after a large import. In that case count only `overdue`, which leaves out new or
    // denied licenses that are only waiting for their turn. If checks or verdicts have stopped, count every stale
    // license whose key is known to be real (`stale_known`).
    let is_progressing = status.is_running() && status.last_verdict_at.is_some_and(|at| age(at) < STALLED_AFTER);
    if let count @ 1.. = if is_progressing { status.overdue } else { status.stale_known } {
        let why = status
            .last_error
            .as_ref()
            .filter(|_| status.down_since.is_none())
            .map(|cause| format!(", most often for this: {cause}"));
        let cause =
            format!("The store's answer is overdue for {}{}.", counted(count, "license"), why.unwrap_or_default());
        found.add(
            Warning,
            ProblemKind::Stale,
            cause,
            format!("To see which: entitled license list --store {store} --stale true"),
        );
    }
}

fn of_work(status: &StoreStatus, found: &mut Problems) {
    let store = &status.store;
    if !status.served && status.configured {
        found.add(Critical, ProblemKind::Unserved, "No instance is serving it.", "Start one: systemctl start entitled");
    } else if !status.served {
        let remedy = format!("Configure it, or: entitled store remove {store}");
        found.add(Warning, ProblemKind::Retired, "It has data, but no instance serves it.", remedy);
    }
    if status.backlog_too_old() {
        found.add(
            Warning,
            ProblemKind::Backlog,
            "Events wait more than 15 minutes for their check.",
            "Raise calls_per_second or concurrency.",
        );
    }
    if status.failed_unresolved > 0 {
        let cause = format!("{} with no verdict since.", counted(status.failed_unresolved, "failed event"));
        found.add(
            Warning,
            ProblemKind::EventsFailed,
            cause,
            format!("Mend the cause, then: entitled event retry --store {store}"),
        );
    }
    if status.paused_at.is_some() {
        let remedy = format!("To go on: entitled store resume {store}");
        found.add(Warning, ProblemKind::Paused, "Paused, so nothing is checked and grace runs.", remedy);
    }
}

/// Returns whether a delivery failed because entitled could not store it, and not through any fault of the sender.
fn is_refusal(seen: &Rejection) -> bool {
    matches!(Rejected::from_word(&seen.reason), Some(Rejected::NotCommitted | Rejected::BacklogFull))
}

/// Returns the record of the latest webhook delivery that entitled failed to save. Returns `None` if that failure is
/// older than `REFUSALS_MATTER_FOR`, or if a delivery has been saved since. The saved delivery may come from any store,
/// because all stores share the database, so any success shows that the database works again.
pub fn recent_refusal(rejections: &[Rejection], last_stored_at: Option<Timestamp>) -> Option<&Rejection> {
    let latest = rejections.iter().find(|seen| is_refusal(seen));
    latest.filter(|seen| Some(seen.last_at) > last_stored_at && age(seen.last_at) < REFUSALS_MATTER_FOR)
}

fn of_deliveries(status: &StoreStatus, rejections: &[Rejection], inbox: Inbox, found: &mut Problems) {
    if status.webhooks_missed >= LEAST_MISSED_WEBHOOKS {
        let cause = format!(
            "No webhook came for {} revocations, cancellations or renewals that later checks found.",
            status.webhooks_missed
        );
        found.add(
            Warning,
            ProblemKind::WebhooksMissed,
            cause,
            "Read the delivery log in WordPress, and compare its URL with: entitled store list",
        );
    }
    match recent_refusal(rejections, inbox.last_stored_at) {
        Some(seen) if inbox.still_refuses => {
            let cause = format!("Its deliveries are being refused ({}).", seen.reason);
            found.add(Critical, ProblemKind::DeliveriesRefused, cause, "Look at the database.");
        }
        Some(seen) => {
            let cause = format!("Some of its deliveries were refused ({}), and none has come since.", seen.reason);
            let remedy = "They can be stored again, and the store retries by itself.";
            found.add(Warning, ProblemKind::DeliveriesRefused, cause, remedy);
        }
        None => {}
    }
    let latest = rejections.iter().find(|seen| !is_refusal(seen));
    if let Some(seen) =
        latest.filter(|seen| Some(seen.last_at) > status.last_webhook_at && age(seen.last_at) < REJECTIONS_MATTER_FOR)
    {
        let (cause, remedy) = match Rejected::from_word(&seen.reason) {
            Some(Rejected::BadSignature) => {
                ("had a bad signature", "Compare the secret in WordPress with secret_files.")
            }
            Some(Rejected::SecretWithLineEnd) => {
                ("was signed with a line end after the secret", "Set it in WordPress without one.")
            }
            Some(Rejected::NoSignature) => {
                ("had no signature", "Set the secret in WordPress, and let any proxy pass its header.")
            }
            Some(Rejected::Crowded) => (
                "was turned away because too many large requests were arriving at once",
                "The store retries by itself. If this goes on, find out who else is sending to the webhook listener.",
            ),
            _ => ("was malformed or incomplete", "Look for a proxy that alters it."),
        };
        found.add(Warning, ProblemKind::DeliveriesRejected, format!("Its latest delivery {cause}."), remedy);
    }
}

//! What is wrong with a store, and what to do about it.

use super::stores::Rejection;
use crate::checking::between;
use crate::config::duration;
use crate::model::{Health, Reason, StoreStatus};
use crate::words::{counted, time};
use Health::{Critical, Warning};
use jiff::Timestamp;
use std::time::Duration;

const REJECTIONS_MATTER_FOR: Duration = Duration::from_secs(24 * 3600);
/// Fewer are support's daily work, or mistyped keys.
const MANY: i64 = 20;
pub const BAD_SIGNATURE: &str = "bad signature";

/// Worst first.
pub fn problems(status: &StoreStatus, rejections: &[Rejection]) -> Vec<(Health, String)> {
    let StoreStatus { store, failed_unresolved, stale, grace_ending, grace_expired, .. } = status;
    let age = |at: Timestamp| between(at, Timestamp::now());
    let licenses =
        |count, noun| format!("{}{}", if status.undercounted { "at least " } else { "" }, counted(count, noun));
    let only_forged = |rejection: &Rejection| {
        rejection.reason == BAD_SIGNATURE
            && age(rejection.last_at) < REJECTIONS_MATTER_FOR
            && Some(rejection.last_at) > status.last_webhook_at
    };
    let mut found = Vec::new();
    let mut say = |health, words: String| found.push((health, words));

    if let Some(losses) = &status.loss_alarm {
        say(Critical, losses.advice(store));
    }
    if *grace_expired > 0 {
        let licenses = licenses(*grace_expired, "license");
        let remedy = format!("entitled license override --store {store} --reason grace_expired --for 7d --note outage");
        say(Critical, format!("Grace has ended for {licenses}. To give access back: {remedy}"));
    }
    if status.configured && !status.served {
        say(Critical, "No instance is serving it. Start one: systemctl start entitled".into());
    }
    if let Some(since) = status.down_since {
        let cause = status.last_error.as_deref().unwrap_or_default();
        say(Critical, format!("Down for {}: {cause}.", duration::display(age(since))));
    }
    if status.denials_unconfirmed {
        let cause =
            "It denies licenses that were valid, and its controls too. Check client_domain and the store's database";
        say(Critical, format!("{cause}. Only if the denials are real: entitled license check --force --store {store}"));
    }
    if *grace_ending > 0 {
        let licenses = licenses(*grace_ending, "license");
        say(Critical, format!("Grace ends within a day for {licenses}, unless the store answers."));
    }
    if let Some(until) = status.losses_overridden_until.filter(|_| status.losses_overridden >= MANY) {
        let (count, until) = (status.losses_overridden, time(until));
        let remedy = format!("entitled license check --store {store} --all");
        say(
            Warning,
            format!(
                "{count} licenses that it stopped honouring are in by override, some only until {until}. Once it is mended: {remedy}"
            ),
        );
    }
    if status.never_valid && status.licenses.get(&Reason::Denied) >= Some(&MANY) {
        say(Warning, "It has denied every license. Check that they were activated with this client_domain.".into());
    }
    if status.distrusted_until.is_some() {
        let cause = "It has called a valid license unknown, so its denials without a status lock nobody out for now";
        say(Warning, format!("{cause}. Look for a failing database, replica or cache at the store."));
    }
    if status.long_expired > 0 {
        let licenses = counted(status.long_expired, "license");
        say(
            Warning,
            format!("It still calls {licenses} valid over 30 days past expiry. Check its cron, and answer.expires_at."),
        );
    }
    if status.backlog_too_old() {
        say(Warning, "Events wait more than 15 minutes for their check. Raise calls_per_second or concurrency.".into());
    }
    if *failed_unresolved > 0 {
        let events = counted(*failed_unresolved, "failed event");
        say(
            Warning,
            format!("{events} with no verdict since. Mend the cause, then: entitled event retry --store {store}"),
        );
    }
    if status.paused_at.is_some() {
        say(Warning, format!("Paused, so nothing is checked and grace runs. To go on: entitled store resume {store}"));
    }
    if !status.configured && !status.served {
        say(
            Warning,
            format!("It has data, but no instance serves it. Configure it, or: entitled store remove {store}"),
        );
    }
    if rejections.iter().any(only_forged) {
        say(
            Warning,
            "Its latest delivery had a bad signature. Compare the secret in WordPress with secret_files.".into(),
        );
    }
    if *stale > 0 {
        let licenses = licenses(*stale, "stale license");
        say(Warning, format!("{licenses}. To see which: entitled license list --store {store} --stale true"));
    }
    found
}

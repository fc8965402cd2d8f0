//! The one judgement of health, which `status`, `doctor`, the metrics and the dashboard all show.

use super::stores::Rejection;
use crate::config::{Config, duration};
use crate::db::{DbError, stores::ServerSettings};
use crate::model::{Health, Reason, Rejected, StoreStatus, Trouble, Word};
use crate::time::between;
use crate::woonoow::answer::Products;
use crate::words::{Figure, counted, time};
use Health::{Critical, Warning};
use jiff::Timestamp;
use std::time::Duration;

const REJECTIONS_MATTER_FOR: Duration = Duration::from_secs(24 * 3600);
/// Longer than the store waits between its first retries.
const REFUSALS_MATTER_FOR: Duration = Duration::from_secs(15 * 60);
const STALLED_AFTER: Duration = Duration::from_secs(15 * 60);
/// Fewer are support's daily work, or mistyped keys.
const MANY: i64 = 20;
const MOST_PRODUCTS: usize = 20;

/// In JSON, only its words.
pub struct Problem {
    pub health: Health,
    pub kind: Trouble,
    /// What is wrong, and what to do.
    pub words: String,
}

impl serde::Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.words.serialize(serializer)
    }
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, health: Health, kind: Trouble, words: impl Into<String>) {
        self.0.push(Problem { health, kind, words: words.into() });
    }

    fn worst_first(mut self) -> Vec<Problem> {
        self.0.sort_by_key(|problem| std::cmp::Reverse(problem.health));
        self.0
    }
}

pub fn worst<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Health {
    problems.into_iter().map(|problem| problem.health).max().unwrap_or(Health::Ok)
}

fn age(at: Timestamp) -> Duration {
    between(at, Timestamp::now())
}

/// Whether customers have access, and until when.
pub fn access(stores: &[&StoreStatus], config: &Config) -> String {
    let total = |reason| stores.iter().filter_map(|store| store.licenses.get(&reason)).sum::<i64>();
    let all: i64 = Reason::ALL.iter().copied().map(total).sum();
    let (entitled, in_grace) =
        (total(Reason::Valid) + total(Reason::Grace) + total(Reason::Override), total(Reason::Grace));
    let mut sentences = vec![format!(
        "{} of {} {} access.",
        entitled.grouped(),
        all.grouped(),
        if all == 1 { "license has" } else { "licenses have" }
    )];
    let lost: i64 = stores.iter().filter_map(|store| Some(store.loss_alarm.as_ref()?.count)).sum();
    for (count, state) in
        [(lost, "Lost lately"), (total(Reason::GraceExpired), "Locked out, though the store never denied them")]
    {
        sentences.extend((count > 0).then(|| format!("{state}: {}.", count.grouped())));
    }
    if let waiting @ 1.. = total(Reason::Unverified) {
        let left = stores.iter().filter_map(|store| time_to_work_off(store, config)).max();
        let left = left.map(|left| format!(", with about {} of checks to go", duration::display(left)));
        sentences.push(format!(
            "Waiting for the store's first answer: {}{}.",
            waiting.grouped(),
            left.unwrap_or_default()
        ));
    }
    if let Some(until) = stores.iter().filter_map(|store| store.access_until).min() {
        sentences.push(format!(
            "Unless the store answers, {} will lose it, the first at {}.",
            in_grace.grouped(),
            time(until)
        ));
    } else if stores.iter().any(|store| store.down_since.or(store.paused_at).is_some()) {
        sentences.push("Nobody is about to lose it for want of an answer.".into());
    }
    sentences.join(" ")
}

/// At the full rate. None while no checks are being made.
fn time_to_work_off(status: &StoreStatus, config: &Config) -> Option<Duration> {
    let store = config.stores.get(status.store.as_str()).filter(|_| status.is_running())?;
    let checks = status.backlog.max(status.licenses.get(&Reason::Unverified).copied().unwrap_or(0));
    Duration::try_from_secs_f64((checks as f64 / status.throttled_to.unwrap_or(store.calls_per_second)).ceil()).ok()
}

pub fn of_database(server: &ServerSettings, unwritable: Option<DbError>, config: &Config) -> Vec<Problem> {
    let mut found = Problems::default();
    if server.read_only {
        found.add(
            Critical,
            Trouble::Database,
            "The database is read-only, so deliveries are refused. Point the URL at the primary.",
        );
    } else if let Some(error) = unwritable {
        found.add(
            Critical,
            Trouble::Database,
            format!("Deliveries are refused, because {error}. Make room on its disk."),
        );
    }
    if server.encoding != "UTF8" {
        let cause =
            format!("The database's encoding is {}, so a webhook with other characters is lost", server.encoding);
        found.add(Critical, Trouble::Encoding, format!("{cause}. Restore a dump into a UTF8 database."));
    }
    if !config.durable_without_fsync && !server.fsync {
        let remedy = "Turn it on, or set database.durable_without_fsync if the host makes commits durable otherwise.";
        found.add(
            Critical,
            Trouble::Durability,
            format!("fsync is off, so a power cut can lose acknowledged webhooks. {remedy}"),
        );
    }
    found.worst_first()
}

/// Of what belongs to no one store.
pub fn of_fleet(
    database: Vec<Problem>,
    feed_stalled_since: Option<Timestamp>,
    misdirected: &[Rejection],
    last_webhook_at: Option<Timestamp>,
) -> Vec<Problem> {
    let mut found = Problems(database);
    if let Some(since) = feed_stalled_since {
        let cause = format!(
            "The change feed has stood still for {}, so backends hear of nothing",
            duration::display(age(since))
        );
        found.add(
            Critical,
            Trouble::FeedStopped,
            format!("{cause}. See whether an instance runs, and what its journal says."),
        );
    }
    if misdirected.iter().any(|seen| age(seen.last_at) < REJECTIONS_MATTER_FOR && Some(seen.last_at) > last_webhook_at)
    {
        let words =
            "The latest delivery was for an unknown store. Compare the URL in WordPress with: entitled store list";
        found.add(Warning, Trouble::DeliveriesRejected, words);
    }
    found.worst_first()
}

pub fn of_store(status: &StoreStatus, rejections: &[Rejection], config: &Config) -> Vec<Problem> {
    let mut found = Problems::default();
    of_access(status, &mut found);
    of_checks(status, config, &mut found);
    for seen in rejections.iter().filter(|seen| Some(seen.last_at) > status.last_webhook_at) {
        let remedy = match Rejected::from_word(&seen.reason) {
            Some(Rejected::NotCommitted | Rejected::BacklogFull) if age(seen.last_at) < REFUSALS_MATTER_FOR => {
                let words = format!("Its deliveries are being refused ({}). Look at the database.", seen.reason);
                found.add(Critical, Trouble::DeliveriesRefused, words);
                continue;
            }
            Some(Rejected::NotCommitted | Rejected::BacklogFull) => continue,
            Some(Rejected::BadSignature) => "had a bad signature. Compare the secret in WordPress with secret_files",
            Some(Rejected::SecretWithLineEnd) => {
                "was signed with a line end after the secret. Set it in WordPress without one"
            }
            Some(Rejected::NoSignature) => {
                "had no signature. Set the secret in WordPress, and let any proxy pass its header"
            }
            _ => "was malformed or incomplete. Look for a proxy that alters it",
        };
        if age(seen.last_at) < REJECTIONS_MATTER_FOR {
            found.add(Warning, Trouble::DeliveriesRejected, format!("Its latest delivery {remedy}."));
            break;
        }
    }
    // Licenses without access to lose may wait their turn, as after an import, for as long as verdicts keep coming.
    let is_progressing = status.is_running() && status.last_verdict_at.is_some_and(|at| age(at) < STALLED_AFTER);
    if let count @ 1.. = if is_progressing { status.overdue } else { status.stale } {
        let (licenses, store) = (counted(count, "license"), &status.store);
        let remedy = format!("entitled license list --store {store} --stale true");
        found.add(
            Warning,
            Trouble::Stale,
            format!("The store's answer is overdue for {licenses}. To see which: {remedy}"),
        );
    }
    found.worst_first()
}

fn of_access(status: &StoreStatus, found: &mut Problems) {
    let store = &status.store;
    if let Some(losses) = &status.loss_alarm {
        found.add(Critical, Trouble::LossAlarm, losses.advice(store));
    }
    if status.grace_expired > 0 {
        let licenses = counted(status.grace_expired, "license");
        let remedy = format!("entitled license override --store {store} --reason grace_expired --for 7d --note outage");
        found.add(
            Critical,
            Trouble::GraceEnded,
            format!("Grace has ended for {licenses}. To give access back: {remedy}"),
        );
    }
    if status.grace_ending > 0 {
        let licenses = counted(status.grace_ending, "license");
        found.add(
            Critical,
            Trouble::GraceEnding,
            format!("Grace ends within a day for {licenses}, unless the store answers."),
        );
    }
    if let Some(until) = status.losses_overridden_until.filter(|_| status.losses_overridden >= MANY) {
        let cause = format!(
            "{} licenses that it stopped honouring are in by override, some only until {}",
            status.losses_overridden,
            time(until)
        );
        found.add(
            Warning,
            Trouble::LossesOverridden,
            format!("{cause}. Once it is mended: entitled license check --store {store} --all"),
        );
    }
    if status.never_valid && status.licenses.get(&Reason::Denied) >= Some(&MANY) {
        found.add(
            Warning,
            Trouble::NeverValid,
            "It has denied every license. Check that they were activated with this client_domain.",
        );
    }
    if let Some(old) = &status.old_setting {
        let cause = format!(
            "It refuses the new settings for {}, and calls them valid only with {old}",
            counted(status.identity_refused, "license")
        );
        found.add(Warning, Trouble::IdentityRefused, format!("{cause}. Activate them anew, or put that setting back."));
    }
    if status.long_expired > 0 {
        let cause =
            format!("It still calls {} valid over 30 days past expiry", counted(status.long_expired, "license"));
        found.add(Warning, Trouble::LongExpired, format!("{cause}. Check its cron, and answer.expires_at."));
    }
}

fn of_checks(status: &StoreStatus, config: &Config, found: &mut Problems) {
    let store = &status.store;
    match (status.configured, status.served) {
        (true, false) => {
            found.add(Critical, Trouble::Unserved, "No instance is serving it. Start one: systemctl start entitled")
        }
        (false, false) => {
            let words =
                format!("It has data, but no instance serves it. Configure it, or: entitled store remove {store}");
            found.add(Warning, Trouble::Retired, words);
        }
        (_, true) => {}
    }
    if let Some(down_for) = status.down_since.filter(|_| !status.denials_unconfirmed).map(age) {
        let health = if down_for >= config.checks.down_alert { Critical } else { Warning };
        let cause = status.last_error.as_deref().unwrap_or_default();
        found.add(health, Trouble::StoreDown, format!("Down for {}: {cause}.", duration::display(down_for)));
    }
    if status.denials_unconfirmed {
        let cause = "It denies every license that was valid. Check client_domain and the store's database";
        let remedy = format!("entitled license check --force --store {store}");
        found.add(Critical, Trouble::DenialsUnconfirmed, format!("{cause}. Only if the denials are real: {remedy}"));
    }
    if status.distrusted_until.is_some() {
        let cause = "It has called a valid license unknown, so its denials without a status lock nobody out for now";
        found.add(
            Warning,
            Trouble::Distrusted,
            format!("{cause}. Look for a failing database, replica or cache at the store."),
        );
    }
    let settings = config.stores.get(store.as_str());
    if let Some(rate) = status.throttled_to.filter(|_| status.down_since.is_none()) {
        let cause = format!("It has asked for fewer calls, and gets {:.1} a minute", 60.0 * rate);
        found.add(
            Warning,
            Trouble::Throttled,
            format!("{cause}. Raise its limit for this host, or set calls_per_second = {:.3}", 0.9 * rate),
        );
    }
    if let Some(settings) =
        settings.filter(|it| it.client.endpoint().products == Products::Unset && status.products.len() > 1)
    {
        let mut products = Vec::from_iter(&status.products);
        products.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        products.truncate(MOST_PRODUCTS);
        let counts = Vec::from_iter(products.iter().map(|(product, count)| format!("{product} ({})", count.grouped())))
            .join(", ");
        let list = toml::Value::from(Vec::from_iter(products.iter().map(|(product, _)| product.as_str())));
        let cause =
            format!("Its valid licenses are of {} products, and all give access: {counts}", status.products.len());
        let remedy =
            format!("Keep your own in this line, and put it under [stores.{}]: products = {list}", settings.toml_key());
        found.add(Warning, Trouble::ProductsUnset, format!("{cause}. {remedy}"));
    }
    if status.backlog_too_old() {
        found.add(
            Warning,
            Trouble::Backlog,
            "Events wait more than 15 minutes for their check. Raise calls_per_second or concurrency.",
        );
    }
    if status.failed_unresolved > 0 {
        let events = counted(status.failed_unresolved, "failed event");
        let words =
            format!("{events} with no verdict since. Mend the cause, then: entitled event retry --store {store}");
        found.add(Warning, Trouble::EventsFailed, words);
    }
    if status.paused_at.is_some() {
        found.add(
            Warning,
            Trouble::Paused,
            format!("Paused, so nothing is checked and grace runs. To go on: entitled store resume {store}"),
        );
    }
}

//! Finds the problems that belong to no single store, such as a read-only database, a stalled feed or an expiring
//! certificate.

use super::{Problem, Problems, REJECTIONS_MATTER_FOR, age};
use crate::config::Config;
use crate::db::{DbError, stores::ServerSettings};
use crate::model::Health::{Critical, Warning};
use crate::model::{Certificate, ProblemKind};
use crate::operations::stores::Rejection;
use crate::time::duration;
use crate::time::words::time;
use jiff::{SignedDuration, Timestamp};

const CERTIFICATE_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);

pub fn of_database(server: &ServerSettings, unwritable: Option<DbError>, config: &Config) -> Vec<Problem> {
    let mut found = Problems::default();
    if server.read_only {
        found.add(
            Critical,
            ProblemKind::Database,
            "The database is read-only, so deliveries are refused.",
            "Point the URL at the primary.",
        );
    } else if let Some(error) = unwritable {
        found.add(
            Critical,
            ProblemKind::Database,
            format!("Deliveries are refused, because {error}."),
            "Look at its disk, its locks and its standbys.",
        );
    }
    if server.encoding != "UTF8" {
        let cause =
            format!("The database's encoding is {}, so a webhook with other characters is lost.", server.encoding);
        found.add(Critical, ProblemKind::Encoding, cause, "Restore a dump into a UTF8 database.");
    }
    if !config.durable_without_fsync && !server.fsync {
        let remedy = "Turn it on, or set database.durable_without_fsync if the host makes commits durable otherwise.";
        found.add(
            Critical,
            ProblemKind::Durability,
            "fsync is off, so a power cut can lose acknowledged webhooks.",
            remedy,
        );
    }
    found.worst_first()
}

pub fn of_fleet(
    database: Vec<Problem>,
    feed_stalled_since: Option<Timestamp>,
    certificate: Option<Certificate>,
    misdirected: &[Rejection],
    config: &Config,
) -> Vec<Problem> {
    let mut found = Problems(database);
    if let Some(since) = feed_stalled_since {
        let cause = format!(
            "The change feed has stood still for {}, so backends hear of nothing.",
            duration::display(age(since))
        );
        found.add(
            Critical,
            ProblemKind::FeedStopped,
            cause,
            "See whether an instance runs, and what its journal says.",
        );
    }
    if let Some(Certificate { setting, ends_at }) =
        certificate.filter(|it| Timestamp::now().duration_until(it.ends_at) < CERTIFICATE_WARNING)
    {
        let (health, ends) = if ends_at <= Timestamp::now() { (Critical, "ended") } else { (Warning, "ends") };
        let cause = format!("The certificate in {setting} {ends} at {}.", time(ends_at));
        found.add(health, ProblemKind::CertificateExpiring, cause, "Renew it, and then: systemctl restart entitled");
    }
    let lately = misdirected.iter().filter(|seen| age(seen.last_at) < REJECTIONS_MATTER_FOR);
    for id in lately.filter_map(|seen| seen.named_store.as_deref()).filter(|id| !config.stores.contains_key(*id)) {
        let cause = format!("Deliveries have come for an unknown store, \"{id}\".");
        found.add(
            Warning,
            ProblemKind::DeliveriesRejected,
            cause,
            "Compare the URL in WordPress with: entitled store list",
        );
    }
    found.worst_first()
}

//! Logs alerts about ongoing problems at a store. If several instances run, only one of them logs each alert. A
//! `Reminder` is an alert that is repeated after `quiet_for` if its problem is still there. The loss alarm, which warns
//! that many customers have lost access, is logged only when it begins and when it ends.

use crate::config::Config;
use crate::db::{self, Db, stores::AlarmChange};
use crate::model::StoreStatus;
use crate::telemetry::journal::{About, Topic};
use crate::time::duration;
use crate::time::words::counted;
use std::time::Duration;

struct Reminder {
    topic: Topic,
    name: &'static str,
    quiet_for: Duration,
    applies: fn(&StoreStatus) -> bool,
    message: fn(&StoreStatus) -> String,
}

const REMINDERS: [Reminder; 2] = [
    Reminder {
        topic: Topic::GraceEnding,
        name: "grace_ending",
        quiet_for: Duration::from_secs(6 * 3600),
        applies: |status| status.grace_ending > 0,
        message: |status| {
            format!(
                "grace ends within a day for {} of store {}, unless it answers",
                counted(status.grace_ending, "license"),
                status.store
            )
        },
    },
    Reminder {
        topic: Topic::BacklogTooOld,
        name: "backlog_too_old",
        quiet_for: Duration::from_secs(3600),
        applies: StoreStatus::backlog_too_old,
        message: |status| {
            let waited = duration::display(Duration::from_secs(status.overdue_seconds.unsigned_abs()));
            format!(
                "store {} has a backlog of {}, and its oldest event has been due for {waited}",
                status.store, status.backlog
            )
        },
    },
];

/// Logs the beginning and the end of each store's loss alarm, which warns that many of the store's customers have lost
/// access.
pub async fn watch_losses(db: &Db, config: &Config) -> db::Result<()> {
    for AlarmChange { store, raised, losses } in db.watch_losses(config).await? {
        let about = About::store(&store);
        match losses {
            Some(_) if raised => {}
            Some(losses) => Topic::LossAlarm.say(
                About { cause: losses.store_status.as_deref(), ..about },
                format_args!("store {store}: {} {}", losses.cause(), losses.remedy(&store)),
            ),
            None => Topic::LossAlarmEnded.say(about, format_args!("the loss alarm of store {store} has ended")),
        }
    }
    Ok(())
}

/// Logs each alert in `REMINDERS` for the stores that have its problem, unless the alert was logged for that store
/// within `quiet_for`. Returns a one-line summary of the configured stores.
pub async fn survey(db: &Db, config: &Config) -> db::Result<String> {
    let statuses = db.store_statuses(config).await?;
    for reminder in REMINDERS {
        let affected: Vec<_> = statuses.iter().filter(|status| (reminder.applies)(status)).collect();
        if affected.is_empty() {
            continue;
        }
        let due = db
            .take_reminders(
                affected.iter().map(|status| status.store.as_str()).collect(),
                reminder.name,
                reminder.quiet_for,
            )
            .await?;
        for status in affected.into_iter().filter(|status| due.contains(&status.store)) {
            let about = About { cause: status.last_error.as_deref(), ..About::store(&status.store) };
            reminder.topic.say(about, (reminder.message)(status));
        }
    }
    let total =
        |count: fn(&StoreStatus) -> i64| statuses.iter().filter(|status| status.configured).map(count).sum::<i64>();
    Ok(format!(
        "stores {}, down {}, paused {}; backlog {}, failed {}, stale licenses {}",
        config.stores.len(),
        total(|status| status.down_since.is_some().into()),
        total(|status| status.paused_at.is_some().into()),
        total(|status| status.backlog),
        total(|status| status.failed_unresolved),
        total(|status| status.stale),
    ))
}

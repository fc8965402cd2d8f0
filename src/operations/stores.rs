//! Reports on the health of stores, and lets an operator pause, resume and remove a store.

use super::health::{self, Inbox, Problem};
use super::{Operations, Result, overrides, refuse};
use crate::db::activity;
use crate::model::{Action, AuditEntry, AuditFilter, Code, Health, StoreData, StoreStatus};
use crate::telemetry::store_news;
use jiff::Timestamp;
use serde::Serialize;
use std::collections::HashMap;
use utoipa::ToSchema;

/// How many audit entries the dashboard's page for a store shows for each of the actions in `store_history`. The
/// command `entitled audit` lists the older entries.
const HISTORY_PER_ACTION: i64 = 5;

#[derive(Serialize, ToSchema)]
pub struct StoreReport {
    #[serde(flatten)]
    pub status: StoreStatus,
    pub health: Health,
    /// What is wrong and what to do, worst first.
    #[schema(value_type = Vec<String>)]
    pub problems: Vec<Problem>,
    /// The webhook URL to set in WordPress.
    pub webhook_url: Option<String>,
    pub secrets: Vec<SecretReport>,
    /// The rejected webhook deliveries, with one entry for each reason, newest first. An entry keeps counting until a
    /// week passes with no rejection for its reason, and is then deleted.
    pub rejections: Vec<Rejection>,
}

#[derive(Serialize, ToSchema)]
pub struct SecretReport {
    pub file: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_signed_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct Rejection {
    pub reason: String,
    pub count: i64,
    #[schema(value_type = String, format = DateTime)]
    pub last_at: Timestamp,
    /// The store id that the latest delivery to an unconfigured store had in its URL. A delivery counts only if it has
    /// a signature header and the id is well formed. Null if `reason` is not `unknown store`.
    pub named_store: Option<String>,
}

#[derive(Serialize)]
pub struct Status {
    /// A short summary for people to read. It says how many licenses have access, and when any will lose access.
    pub access: String,
    pub health: Health,
    /// The problems that belong to no single store.
    pub problems: Vec<Problem>,
    /// The stores, in the order of their ids.
    pub stores: Vec<StoreReport>,
    /// The rejected deliveries that were sent to a store id that is not configured.
    pub unknown_store_rejections: Vec<Rejection>,
}

impl StoreReport {
    /// Returns a sort key that puts the store with the worst health first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.problems.is_empty(), self.problems.first().map(Problem::rank))
    }
}

impl Status {
    /// Returns all problems, worst first, each with its store if it has one.
    pub fn all_problems(&self) -> Vec<(Option<&str>, &Problem)> {
        let of_stores = self
            .stores
            .iter()
            .flat_map(|store| store.problems.iter().map(|problem| (Some(&*store.status.store), problem)));
        let mut all = Vec::from_iter(self.problems.iter().map(|problem| (None, problem)).chain(of_stores));
        all.sort_by_key(|(_, problem)| problem.rank());
        all
    }
}

impl Operations {
    pub async fn status(&self) -> Result<Status> {
        let uses = self.db.secret_uses().await?;
        let signed: HashMap<_, _> =
            uses.iter().map(|used| ((&*used.store, &*used.secret), used.last_signed_at)).collect();
        let mut rejected: HashMap<String, Vec<Rejection>> = HashMap::new();
        for activity::Rejections { store, reason, count, last_at, named_store } in self.db.rejections().await? {
            rejected.entry(store).or_default().push(Rejection { reason, count, last_at, named_store });
        }
        let statuses = self.db.store_statuses(&self.config).await?;
        let last_stored_at = statuses.iter().filter_map(|store| store.last_webhook_at).max();
        let has_refused = rejected.values().any(|seen| health::recent_refusal(seen, last_stored_at).is_some());
        let inbox = Inbox { last_stored_at, still_refuses: has_refused && !self.db.inbox_takes_events().await? };
        let report = |status: StoreStatus| {
            let configured = self.config.stores.get(status.store.as_str());
            let secrets = configured.iter().flat_map(|store| &store.secrets).map(|secret| SecretReport {
                file: secret.file.clone(),
                last_signed_at: signed.get(&(&*status.store, &*secret.label)).copied(),
            });
            let rejections = rejected.remove(&status.store).unwrap_or_default();
            let problems = health::of_store(&status, &rejections, inbox, &self.config);
            StoreReport {
                health: health::worst(&problems),
                problems,
                webhook_url: configured.map(|store| self.config.webhook_url(&store.id)),
                secrets: secrets.collect(),
                rejections,
                status,
            }
        };
        let stores: Vec<_> = statuses.into_iter().map(report).collect();
        let statuses = Vec::from_iter(stores.iter().map(|store| &store.status));
        let unknown_store_rejections = rejected.remove(crate::telemetry::activity::UNKNOWN_STORE).unwrap_or_default();
        let problems = health::of_fleet(
            self.database_problems().await?,
            self.db.feed_stalled_since().await?,
            self.db.first_certificate_to_end().await?,
            &unknown_store_rejections,
            &self.config,
        );
        let health = health::worst(stores.iter().flat_map(|store| &store.problems).chain(&problems));
        Ok(Status {
            access: health::access(&statuses, &self.config),
            health,
            problems,
            stores,
            unknown_store_rejections,
        })
    }

    /// Returns the problems of the Postgres server itself, such as being read-only. This works even before entitled's
    /// tables have been created.
    pub async fn database_problems(&self) -> Result<Vec<Problem>> {
        Ok(health::of_database(&self.db.server_settings().await?, self.db.check_writes().await.err(), &self.config))
    }

    /// Pauses a store's checks. `note` gives the reason for the audit trail, and may be blank.
    pub async fn pause(&self, store: &str, note: &str) -> Result<()> {
        self.known_store(Some(store)).await?;
        let note = match overrides::note(note)? {
            Some(note) => Some(self.without_keys(&note).await?),
            None => None,
        };
        self.db.set_paused(store, true, note.as_deref()).await?;
        self.tell(Action::Paused, Some(store), None, store);
        Ok(())
    }

    /// Resumes a paused store's checks. Checks that were waiting to be retried at that store are retried at once. If
    /// the store is marked down, it is probed at once, and stays marked down until it answers.
    pub async fn resume(&self, store: &str) -> Result<()> {
        self.known_store(Some(store)).await?;
        self.db.set_paused(store, false, None).await?;
        self.tell(Action::Resumed, Some(store), None, store);
        Ok(self.db.retry_now(vec![store]).await?)
    }

    /// Returns a store's pauses, resumes, probes and acknowledged loss alarms, newest first. Only the latest
    /// `HISTORY_PER_ACTION` of each kind are returned.
    pub async fn store_history(&self, store: &str) -> Result<Vec<AuditEntry>> {
        let mut entries = Vec::new();
        for action in [Action::Paused, Action::Resumed, Action::Acknowledged, Action::Probed] {
            let filter = AuditFilter { store: Some(store.to_owned()), action: Some(action), ..AuditFilter::default() };
            entries.extend(self.db.list_audit(&filter, None, HISTORY_PER_ACTION).await?.rows);
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.id));
        Ok(entries)
    }

    /// Ends the store's loss alarm, which is raised when unusually many customers lose access. An operator calls this
    /// to confirm that those customers were meant to lose access. Returns the number of customers that the alarm
    /// counted, or 0 if there was no alarm.
    pub async fn acknowledge(&self, store: &str) -> Result<i64> {
        self.known_store(Some(store)).await?;
        let count = self.db.acknowledge_losses(store, self.config.checks.loss_alarm).await?;
        self.tell(Action::Acknowledged, Some(store), None, format_args!("{count} lost at {store}"));
        Ok(count)
    }

    pub async fn close_breaker(&self, store: &str) -> Result<()> {
        if self.db.mark_up(store).await? {
            store_news::back(store);
        }
        Ok(())
    }

    /// Deletes the data of a store that is no longer configured, and returns how much data the store had. With
    /// `dry_run`, the data is only counted.
    pub async fn remove_store(&self, store: &str, dry_run: bool) -> Result<StoreData> {
        self.known_store(Some(store)).await?;
        let data = self.db.count_store_data(store).await?;
        if dry_run {
            return Ok(data);
        }
        if self.config.stores.contains_key(store) || self.db.is_served(store).await? {
            let problem = "is still configured here or on another instance; take it out of every configuration and \
                           reload. An instance that was killed counts for 3 minutes";
            return Err(refuse(Code::StoreInUse, "store", problem));
        }
        self.db.remove_store(store).await?;
        self.tell(Action::StoreRemoved, Some(store), None, store);
        Ok(data)
    }

    /// Resets the database of a sandbox, which is an installation that runs against the simulated store. This deletes
    /// the data of that store and the accounts' history. It also deletes the whole feed, including the changes that
    /// deleting the licenses has just caused.
    pub async fn start_afresh(&self, store: &str) -> Result<()> {
        self.db.remove_store(store).await?;
        self.db.serve_stores(&self.config).await?;
        while self.db.publish_changes().await?.is_some() {}
        self.db.prune_changes(std::time::Duration::ZERO, i64::MAX).await?;
        Ok(self.db.forget_history().await?)
    }
}

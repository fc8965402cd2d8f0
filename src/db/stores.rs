//! Runs the statements that report on stores and on Postgres, and the statements by which an operator changes a store.

use super::statement::{FromRow, field};
use super::types::Interval;
use super::{Db, DbError, Result};
use crate::config::Config;
use crate::model::{Certificate, Delay, Losses, OurEventId, OurLicenseId, Rounds, StoreData, StoreStatus};
use crate::woonoow::client::Endpoint;
use serde_json::{Value, json};
use tokio_postgres::{Row, types::Json};

const WRITE_WITHIN: std::time::Duration = std::time::Duration::from_secs(4);

pub struct AlarmChange {
    pub store: String,
    /// Whether the store's loss alarm was already on before this change. That alarm warns that unusually many of the
    /// store's customers have lost access.
    pub raised: bool,
    /// How many customers have lost access, and since when. This is `None` if the alarm has ended.
    pub losses: Option<Losses>,
}

/// A store's latest verdict and latest reply. `at`, `valid` and `store_status` are `None` if none of the store's
/// licenses has a verdict.
pub struct LastAnswer {
    pub at: Option<jiff::Timestamp>,
    pub valid: Option<bool>,
    pub store_status: Option<String>,
    /// The latest reply that is saved on any of the store's licenses, even if that reply gave no verdict.
    pub reply: Option<String>,
}

pub struct ServerSettings {
    pub version: String,
    pub fsync: bool,
    pub full_page_writes: bool,
    pub autovacuum: bool,
    pub encoding: String,
    pub read_only: bool,
    pub may_create: bool,
}

impl ServerSettings {
    /// Checks that the schema can be created in this database: the encoding must be UTF8, and the role must have the
    /// right to create the schema.
    pub fn check_fit(&self) -> Result<()> {
        let problem = if self.encoding != "UTF8" {
            format!(
                "the database's encoding is {}, which cannot hold every webhook; create one with ENCODING UTF8",
                self.encoding
            )
        } else if !self.may_create {
            "the database role may not create the schema; as an administrator, run CREATE SCHEMA entitled AUTHORIZATION that_role".into()
        } else {
            return Ok(());
        };
        Err(DbError::Schema(problem))
    }
}

from_row!(StoreStatus {
    store,
    configured,
    served_at,
    served,
    paused_at,
    down_since,
    probe_at,
    last_error,
    denials_unconfirmed,
    distrusted_until,
    last_webhook_at,
    last_verdict_at,
    has_licenses,
    backlog,
    background_backlog,
    backlog_age_seconds,
    overdue_seconds,
    failed,
    failed_unresolved,
    stale,
    stale_known,
    overdue,
    grace_ending,
    grace_expired,
    undercounted,
    never_valid,
    access_until,
    unreachable_by_webhook,
    unanswered_keys,
    unclear_activations,
    long_expired,
    losses_overridden,
    overrides_ending,
    unattended_overrides_ending,
    losses_overridden_until, identity_refused, old_setting, throttled_to, webhooks_missed, first_grace_ends_at;
    |row| licenses: field::<Json<_>>(row, "licenses")?.0, products: field::<Json<_>>(row, "products")?.0, loss_alarm: alarm(row)?,
    unmapped_rounds: rounds(row)?
});
from_row!(Delay { store, paused_at, probe_at, throttled, served, next_attempt_at, last_error });
from_row!(Losses { since, count, store_status; |row| licenses: field(row, "lost_licenses")? });
from_row!(AlarmChange { store, raised; |row| losses: alarm(row)? });
from_row!(LastAnswer { at, valid, store_status, reply });
from_row!(Certificate { setting, ends_at });
from_row!(StoreData { licenses, events, audit_rows });
from_row!(ServerSettings { version, fsync, full_page_writes, autovacuum, encoding, read_only, may_create });

fn rounds(row: &Row) -> Result<Option<Rounds>> {
    let Some(calls) = field(row, "round_calls")? else { return Ok(None) };
    Ok(Some(Rounds {
        calls,
        rest_seconds: field(row, "round_rest_seconds")?,
        longest_delay_seconds: field(row, "round_delay_seconds")?,
    }))
}

fn alarm(row: &Row) -> Result<Option<Losses>> {
    field::<Option<bool>>(row, "alarm")?.filter(|&alarm| alarm).map(|_| Losses::from_row(row)).transpose()
}

/// Returns a JSON object that maps the id of each configured store to the settings that SQL statements need.
pub(super) fn settings_of_stores(config: &Config) -> String {
    let settings = config.stores.iter().map(|(id, store)| {
        let Endpoint { client_domain, installation_id, products, .. } = store.client.endpoint();
        (
            id.to_string(),
            json!({
                "store": id, "client_domain": client_domain, "installation_id": installation_id,
                "products": products.listed(), "calls_per_second": store.calls_per_second,
            }),
        )
    });
    Value::from_iter(settings).to_string()
}

impl Db {
    /// Returns the status of every store that is configured or has a row in the table `stores`.
    pub async fn store_statuses(&self, config: &Config) -> Result<Vec<StoreStatus>> {
        let (settings, loss_share) = (settings_of_stores(config), config.checks.loss_alarm);
        self.all(sql!(
            Request,
            "status/served"
                + "status/inbox"
                + "status/license_kinds"
                + "status/license_counts"
                + "status/webhook_reach"
                + "status/report",
            settings,
            loss_share,
            down_alert = Interval(config.checks.down_alert),
            settle = Interval(config.checks.settle),
            sweep_interval = Interval(config.checks.sweep_interval),
        ))
        .await
    }

    pub async fn watch_losses(&self, config: &Config) -> Result<Vec<AlarmChange>> {
        self.all(sql!(Request, "stores/watch_losses", stores = config.store_ids(), share = config.checks.loss_alarm))
            .await
    }

    /// Ends a store's loss alarm, which warns that unusually many customers have lost access. Returns how many
    /// customers the alarm had counted, or 0 if the alarm was not on.
    pub async fn acknowledge_losses(&self, store: &str, share: Option<f64>) -> Result<i64> {
        self.value(sql!(Request, "stores/acknowledge", store, share)).await
    }

    /// Returns what is delaying the checks that these licenses or events are waiting for. The result has one `Delay`
    /// for each store at which such a check is waiting.
    pub async fn delays(&self, licenses: Vec<OurLicenseId>, events: Vec<OurEventId>) -> Result<Vec<Delay>> {
        self.all(sql!(Unflushed, "stores/read_delays", licenses, events)).await
    }

    /// Returns the TLS certificate that expires first, among those that the running instances present on their webhook
    /// and API listeners.
    pub async fn first_certificate_to_end(&self) -> Result<Option<Certificate>> {
        self.first(sql!(Alone, "stores/first_certificate_to_end")).await
    }

    pub async fn store_exists(&self, store: &str) -> Result<bool> {
        self.value(sql!(Alone, "stores/exists", store)).await
    }

    pub async fn set_paused(&self, store: &str, paused: bool, note: Option<&str>) -> Result<()> {
        self.run(sql!(Request, "stores/set_paused", store, paused, note)).await
    }

    pub async fn last_answer(&self, store: &str) -> Result<LastAnswer> {
        self.one(sql!(Request, "stores/last_answer", store)).await
    }

    pub async fn inbox_takes_events(&self) -> Result<bool> {
        self.value(sql!(Alone, "inbox/takes_events")).await
    }

    pub async fn count_store_data(&self, store: &str) -> Result<StoreData> {
        self.one(sql!(Request, "stores/count_data", store)).await
    }

    pub async fn remove_store(&self, store: &str) -> Result<()> {
        self.run(sql!(Request, "stores/remove", store)).await
    }

    /// Tests whether the database accepts writes, by trying a write. Fails on every `DbError::Unavailable`, such as a
    /// timeout, a read-only database or a full disk. The other kinds of `DbError` are ignored, because they do not show
    /// whether the database accepts writes. For example, this role may merely lack the privilege for the test write.
    pub async fn check_writes(&self) -> Result<()> {
        match self.within(WRITE_WITHIN).attempt(0, sql!(Durable, "schema/check_writes")).await {
            Err(error @ DbError::Unavailable(_)) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn server_settings(&self) -> Result<ServerSettings> {
        let mut rows = self.all_without_schema(sql!(Alone, "schema/server_settings")).await?;
        rows.pop().ok_or_else(|| DbError::Refused("it returned no row".into()))
    }
}

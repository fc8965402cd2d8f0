//! Registers licenses. A single key and an imported file go through the same steps.
//!
//! A registration is one SQL statement, which is put together from the files in `sql/queries/register`. For each given
//! key, the statement finds the matching license, merges the given fields with the stored fields, and works out what
//! must change. It then writes the tables `licenses` and `access`, and returns a summary.

use super::pool::{RACE_RETRIES, query, retrying_races};
use super::statement::{FromRow, Statement};
use super::types::Interval;
use super::{Db, DbError, Result};
use crate::model::{Action, Conflict, Key, OurLicenseId, StoreLicenseId, SubscriptionId};
use deadpool_postgres::ClientWrapper;
use jiff::Timestamp;
use std::{pin::Pin, time::Duration};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

/// A registration whose fields are well formed. This says nothing about whether the store calls the key valid.
pub struct ValidRegistration {
    pub store: String,
    pub key: Key,
    pub license_id: Option<StoreLicenseId>,
    pub license_id_confirmed: bool,
    pub subscription_id: Option<SubscriptionId>,
    pub subscription_id_confirmed: bool,
    pub has_subscription: Option<bool>,
    pub account: Option<String>,
    pub client_domain: Option<String>,
    pub installation_id: Option<String>,
    pub transfer: bool,
    /// The entitlements, as JSON, that the license gets if the import gives it an override.
    pub entitlements: Option<String>,
}

/// The options of a single registration.
#[derive(Clone, Copy)]
pub struct RegistrationOptions<'a> {
    pub replace_key: bool,
    pub activate: bool,
    pub activation_token: Option<&'a str>,
    pub will_wait: bool,
}

/// The options that apply to all rows of an imported file.
#[derive(Clone, Copy)]
pub struct ImportRules {
    pub override_for: Option<Duration>,
    pub activate: bool,
    pub update_only: bool,
    pub replace_keys: bool,
    /// Whether a `license_id` may pass from one license to another. For example, license A has id 5, and the file gives
    /// id 5 to license B and id 6 to A. If this is true, A is treated as having given up id 5 when B's line is matched.
    pub ids_move: bool,
    /// The largest number of conflicts whose line numbers are reported. With `None`, all conflicts are reported.
    pub most_named: Option<i64>,
}

/// The result of a registration or an import. If `conflicts` is not zero, nothing was written.
pub struct Registered {
    pub id: Option<OurLicenseId>,
    pub total: i64,
    pub created: i64,
    pub updated: i64,
    pub not_registered: i64,
    /// How many licenses are to be activated. Each is activated only if its check shows that it may need an activation.
    pub activations: i64,
    pub check_requested_at: Option<Timestamp>,
    pub conflicts: i64,
    pub conflict_lines: Vec<i64>,
    pub conflict_kinds: Vec<Conflict>,
    raced: bool,
}

/// Two lines of an imported file, `earlier` and `line`, that contradict each other about `field`.
pub struct Contradiction {
    pub line: i64,
    pub earlier: i64,
    pub field: String,
}

from_row!(Registered {
    id,
    total,
    created,
    updated,
    check_requested_at,
    conflicts,
    conflict_lines,
    conflict_kinds,
    not_registered,
    activations,
    raced
});
from_row!(Contradiction { line, earlier, field });

fn raced() -> DbError {
    DbError::Raced("a license was changed meanwhile".into())
}

impl Db {
    pub async fn register(
        &self,
        given: &ValidRegistration,
        RegistrationOptions { replace_key, activate, activation_token, will_wait }: RegistrationOptions<'_>,
    ) -> Result<Registered> {
        let key = &given.key;
        retrying_races(async || {
            let registered: Registered = self
                .one(sql!(
                    Durable,
                    "register/match_paste"
                        + "register/merge_fields"
                        + "register/plan"
                        + "register/write_licenses"
                        + "register/create_pasted"
                        + "register/update_access"
                        + "register/report"
                        + "register/finish_paste",
                    replace_key,
                    activate,
                    activation_token,
                    will_wait,
                    most_named = 1_i64,
                    store = given.store,
                    license_key = key.expose(),
                    key_hash = &key.hash()[..],
                    hash_as_typed = &key.hash_as_typed[..],
                    flaw = key.flaw(),
                    license_id = given.license_id,
                    subscription_id = given.subscription_id,
                    has_subscription = given.has_subscription,
                    account = given.account,
                    client_domain = given.client_domain,
                    installation_id = given.installation_id,
                    transfer = given.transfer,
                ))
                .await?;
            if registered.raced { Err(raced()) } else { Ok(registered) }
        })
        .await
    }

    pub async fn begin_import(&self) -> Result<Import> {
        // Run `assume_restore`, which moves ids and cursors ahead if the database may have been restored from a backup.
        // It can lock the feed, so it gets its own transaction. Inside the import's transaction, the feed would stay
        // locked until the import ended.
        self.run(sql!(Durable, "feed/assume_restore")).await?;
        let connection = self.long_transaction().await?;
        connection.batch_execute(sql!(Request, "register/create_import_table").sql).await?;
        let sink = connection.copy_in("COPY pg_temp.import FROM STDIN BINARY").await?;
        let (number, text, flag, hash) = (&Type::INT8, &Type::TEXT, &Type::BOOL, &Type::BYTEA);
        let types =
            [number, text, text, hash, hash, text, number, flag, number, flag, flag, text, text, text, flag, text]
                .map(Clone::clone);
        Ok(Import { connection, rows: Box::pin(BinaryCopyInWriter::new(sink, &types)) })
    }
}

/// An import in progress, which is one transaction. Each line of the file is sent straight to a temporary table in
/// Postgres, so this process never holds the whole file in memory. If an `Import` is dropped before `commit`, the
/// transaction is rolled back.
pub struct Import {
    connection: ClientWrapper,
    rows: Pin<Box<BinaryCopyInWriter>>,
}

/// Builds one statement for an import. The statement begins with the three SQL files that work out what the import
/// would change, and continues with the SQL files that the caller gives.
macro_rules! of_import {
    ($rules:ident, $first:literal $(+ $more:literal)*) => {
        sql!(
            Request,
            "register/match_import" + "register/merge_fields" + "register/plan" + $first $(+ $more)*,
            override_for = $rules.override_for.map(Interval),
            activate = $rules.activate,
            update_only = $rules.update_only,
            replace_keys = $rules.replace_keys,
            ids_move = $rules.ids_move,
            most_named = $rules.most_named,
        )
    };
}

impl Import {
    pub async fn stage(&mut self, line: i64, given: &ValidRegistration) -> Result<()> {
        let key = &given.key;
        let row = self.rows.as_mut();
        row.write(&[
            &line,
            &given.store,
            &key.expose(),
            &key.hash().as_slice(),
            &key.hash_as_typed.as_slice(),
            &key.flaw(),
            &given.license_id,
            &given.license_id_confirmed,
            &given.subscription_id,
            &given.subscription_id_confirmed,
            &given.has_subscription,
            &given.account,
            &given.client_domain,
            &given.installation_id,
            &given.transfer,
            &given.entitlements,
        ])
        .await?;
        Ok(())
    }

    pub async fn end_staging(&mut self) -> Result<()> {
        self.rows.as_mut().finish().await?;
        Ok(self.connection.batch_execute(sql!(Request, "register/end_staging").sql).await?)
    }

    pub async fn skip(&self, lines: Vec<i64>) -> Result<()> {
        query(&self.connection, sql!(Request, "register/skip_lines", lines)).await.map(drop)
    }

    pub async fn contradictions(&self, most_named: Option<i64>) -> Result<Vec<Contradiction>> {
        query(&self.connection, sql!(Request, "register/import_contradictions", most_named))
            .await?
            .iter()
            .map(Contradiction::from_row)
            .collect()
    }

    /// Returns the counts and conflicts that `write` would return, without writing or locking any license.
    pub async fn count(&self, rules: ImportRules) -> Result<Registered> {
        self.summary(of_import!(rules, "register/count_only")).await
    }

    pub async fn write(&self, rules: ImportRules) -> Result<Registered> {
        let (mut created, mut updated) = (0, 0);
        // The statement skips any license that another transaction changes while the statement runs, and then reports
        // `raced`. Running the statement again writes the skipped licenses. The licenses that an earlier run wrote need
        // no change by then, so they are not counted twice.
        for _ in 0..=RACE_RETRIES {
            let tried = self
                .summary(of_import!(
                    rules,
                    "register/write_licenses"
                        + "register/create_imported"
                        + "register/update_access"
                        + "register/report"
                        + "register/finish_import"
                ))
                .await?;
            (created, updated) = (created + tried.created, updated + tried.updated);
            if !tried.raced {
                return Ok(Registered { created, updated, ..tried });
            }
        }
        Err(raced())
    }

    async fn summary(&self, statement: Statement<'_>) -> Result<Registered> {
        let rows = query(&self.connection, statement).await?;
        Registered::from_row(rows.first().ok_or_else(|| DbError::Refused("it returned no row".into()))?)
    }

    pub async fn commit(self, store: Option<&str>, detail: &str) -> Result<()> {
        query(&self.connection, sql!(Request, "audit/add", action = Action::Imported, store, detail)).await?;
        // Analyze the tables now. Otherwise the planner would treat them as nearly empty until autovacuum runs, even
        // after an import of a million rows.
        Ok(self
            .connection
            .batch_execute("ANALYZE (SKIP_LOCKED) entitled.licenses, entitled.access, entitled.subscriptions; COMMIT")
            .await?)
    }
}

//! Registers licenses. A single key and an imported file go through the same steps.
//!
//! A registration is one statement, which is put together from the files of `sql/queries/register`. It matches each row
//! to a license, merges the fields, plans what changes, writes `licenses` and then `access`, and reports.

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

/// A registration whose fields have been validated.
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
    /// The entitlements that an import's override gives, as JSON.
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
    /// Whether a key may take the `license_id` of another license, if the file gives that other license a new id.
    pub ids_move: bool,
    /// The most conflicts to list by line. `None` lists all conflicts.
    pub most_named: Option<i64>,
}

/// The result of a registration or an import. If `conflicts` is not zero, nothing was written.
pub struct Registered {
    pub id: Option<OurLicenseId>,
    pub total: i64,
    pub created: i64,
    pub updated: i64,
    pub not_registered: i64,
    /// How many licenses will be activated if their check shows that they need an activation.
    pub activations: i64,
    pub check_requested_at: Option<Timestamp>,
    pub conflicts: i64,
    pub conflict_lines: Vec<i64>,
    pub conflict_kinds: Vec<Conflict>,
    raced: bool,
}

/// Two lines of a file that cannot both be true.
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
        // Run `assume_restore` before the import's transaction begins. Inside the transaction, the feed's lock could
        // stay held until the import ends.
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

/// An import in progress, which is one transaction. The rows are staged in Postgres, so this process holds only one row
/// at a time. Dropping an `Import` before its commit changes nothing.
pub struct Import {
    connection: ClientWrapper,
    rows: Pin<Box<BinaryCopyInWriter>>,
}

/// Builds one statement from the SQL files that plan an import, followed by the given SQL files.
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
        // Each try skips the licenses that another transaction has changed in the meantime. The next try writes the
        // skipped licenses, and finds that the licenses already written need no change.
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

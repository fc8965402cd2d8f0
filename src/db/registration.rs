//! Licenses coming in, one at a time or a file at a time, through the same statement.

use super::pool::{RACE_RETRIES, query, retrying_races};
use super::statement::FromRow;
use super::types::Interval;
use super::{Db, DbError, Result};
use crate::model::{Action, Conflict, Key, OurLicenseId, StoreLicenseId, SubscriptionId};
use deadpool_postgres::ClientWrapper;
use jiff::Timestamp;
use std::{pin::Pin, time::Duration};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

/// A registration that has been checked.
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
}

/// What goes with a single registration.
#[derive(Clone, Copy)]
pub struct RegistrationOptions {
    pub replace_key: bool,
    pub activate: bool,
    pub wait: bool,
}

/// What holds for all rows of a file.
#[derive(Clone, Copy)]
pub struct ImportRules {
    pub override_for: Option<Duration>,
    pub update_only: bool,
    pub replace_keys: bool,
    /// Whether a key may take the id of another that the file gives a new one.
    pub ids_move: bool,
    /// How many conflicts are named. None is all.
    pub most_named: Option<i64>,
}

/// With any conflict, nothing was written.
pub struct Registered {
    pub id: Option<OurLicenseId>,
    pub total: i64,
    pub created: i64,
    pub updated: i64,
    pub not_registered: i64,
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
        RegistrationOptions { replace_key, activate, wait }: RegistrationOptions,
    ) -> Result<Registered> {
        let key = &given.key;
        retrying_races(async || {
            let registered: Registered = self
                .one(sql!(
                    Durable,
                    "licenses/given_from_parameters" + "licenses/register",
                    by_import = false,
                    override_for = None::<Interval>,
                    check_even_if_valid = wait,
                    replace_keys = replace_key,
                    activates = activate,
                    update_only = false,
                    ids_move = false,
                    most_named = 1_i64,
                    write = true,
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
        // Apart from the import's transaction, which would hold the feed's lock to its end.
        self.run(sql!(Durable, "feed/assume_restore")).await?;
        let connection = self.long_transaction().await?;
        connection.batch_execute(sql!(Request, "licenses/create_import_table").sql).await?;
        let sink = connection.copy_in("COPY pg_temp.import FROM STDIN BINARY").await?;
        let (number, text, flag, hash) = (&Type::INT8, &Type::TEXT, &Type::BOOL, &Type::BYTEA);
        let types = [number, text, text, hash, hash, text, number, flag, number, flag, flag, text, text, text, flag]
            .map(Clone::clone);
        Ok(Import { connection, rows: Box::pin(BinaryCopyInWriter::new(sink, &types)) })
    }
}

/// One transaction, staged in Postgres so that this process holds one row at a time. Dropping it changes nothing.
pub struct Import {
    connection: ClientWrapper,
    rows: Pin<Box<BinaryCopyInWriter>>,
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
        ])
        .await?;
        Ok(())
    }

    pub async fn end_staging(&mut self) -> Result<()> {
        self.rows.as_mut().finish().await?;
        Ok(self.connection.batch_execute(sql!(Request, "licenses/end_staging").sql).await?)
    }

    pub async fn skip(&self, lines: Vec<i64>) -> Result<()> {
        query(&self.connection, sql!(Request, "licenses/skip_lines", lines)).await.map(drop)
    }

    pub async fn contradictions(&self, most_named: Option<i64>) -> Result<Vec<Contradiction>> {
        query(&self.connection, sql!(Request, "licenses/import_contradictions", most_named))
            .await?
            .iter()
            .map(Contradiction::from_row)
            .collect()
    }

    /// Without `write` it only counts, and locks no license.
    pub async fn register(&self, rules: ImportRules, write: bool) -> Result<Registered> {
        let ImportRules { override_for, update_only, replace_keys, ids_move, most_named } = rules;
        let (mut created, mut updated) = (0, 0);
        // A try leaves out what others have changed meanwhile, and the next finds the rest unchanged.
        for _ in 0..=RACE_RETRIES {
            let rows = query(
                &self.connection,
                sql!(
                    Request,
                    "licenses/given_from_import" + "licenses/register",
                    by_import = true,
                    override_for = override_for.map(Interval),
                    check_even_if_valid = false,
                    activates = false,
                    update_only,
                    replace_keys,
                    ids_move,
                    most_named,
                    write,
                ),
            )
            .await?;
            let tried =
                Registered::from_row(rows.first().ok_or_else(|| DbError::Refused("it returned no row".into()))?)?;
            (created, updated) = (created + tried.created, updated + tried.updated);
            if !tried.raced {
                return Ok(Registered { created, updated, ..tried });
            }
        }
        Err(raced())
    }

    pub async fn commit(self, store: Option<&str>, detail: &str) -> Result<()> {
        query(&self.connection, sql!(Request, "audit/add", action = Action::Imported, store, detail)).await?;
        // The planner would otherwise take a million new rows for none until autovacuum comes round.
        Ok(self
            .connection
            .batch_execute("ANALYZE (SKIP_LOCKED) entitled.licenses, entitled.access, entitled.subscriptions; COMMIT")
            .await?)
    }
}

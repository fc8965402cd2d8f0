//! Migrates the schema. The migrations only go forward, and are compiled into the binary along with the views and
//! functions.

use super::pool::query;
use super::statement::{FromRow, Only, column};
use super::stores::ServerSettings;
use super::{Db, DbError, Result};
use std::time::Duration;
use tokio_postgres::Client;

const PAUSE_FOR_READERS: Duration = Duration::from_secs(4);

pub(super) struct Migration {
    pub sql: &'static str,
    /// Whether the previous release must stop running once this migration is applied.
    breaking: bool,
}

impl Migration {
    /// Returns the migration's SQL, with a guard inserted before each statement that drops an unused column. A user may
    /// have created a view that selects such a column. An attempt to drop the column would then wait for the view's
    /// lock, and could deadlock with the view's readers. The guard therefore skips that column. A released migration
    /// must not be edited, so the guard is inserted here and not in the migration's file.
    fn statements(&self) -> String {
        let drop_column = "EXECUTE format('ALTER TABLE entitled.%I DROP %I', unused.name, unused.column_name);";
        let skip_selected = sql!(Request, "schema/skip_selected_column").sql;
        self.sql.replace(drop_column, &format!("{skip_selected}{drop_column}"))
    }
}

pub(super) const MIGRATIONS: [Migration; 4] = [
    Migration { sql: include_str!("../../sql/migrations/0001_initial.sql"), breaking: false },
    Migration { sql: include_str!("../../sql/migrations/0002_owed_checks.sql"), breaking: true },
    Migration { sql: include_str!("../../sql/migrations/0003_one_row_a_license.sql"), breaking: true },
    Migration { sql: include_str!("../../sql/migrations/0004_recorded_facts.sql"), breaking: true },
];

pub const KNOWN_VERSION: i32 = MIGRATIONS.len() as i32;

macro_rules! routines {
    ($($name:ident),+ $(,)?) => {
        [$(include_str!(concat!("../../sql/routines/", stringify!($name), ".sql"))),+]
    };
}

/// The SQL of all views and functions. Each is listed after the views and functions that it uses, except that a
/// PL/pgSQL function may call a later one. They are installed only when a migration is applied. An older release finds
/// no migration to apply to a newer schema, so it never overwrites the views and functions of the later release.
const ROUTINES: &[&str] = &routines! {
    reason, is_stale, customer, license_states, entitlements, accounts, account_history, changes, licenses_to_check,
    gaps, states_of, states_of_accounts, unverified_state, announce, announce_removal, insert_events, targets, schedule,
    enqueue, take_permits, claim_rows, end_leases, rest_after_round, locks, judge_verdicts, store_verdicts,
    store_faults, wanted_identity, activations, link_subscriptions, learn_ids, review, last_period, losses,
    assume_restore, history_steps, record_history, merge_history, publish, merge_accounts, erase_account,
    webhooks_naming, outgrown,
};

#[derive(Default)]
pub(super) struct Applied {
    /// The number of the latest migration that has been applied, or zero if there is none.
    pub version: i32,
    last_breaking: i32,
}

from_row!(Applied { version, last_breaking });

/// Fails if the database has had a migration that this release does not know and that is marked as `breaking`.
/// `last_breaking` is the number of the latest breaking migration that the database has had.
pub fn refuse_if_breaking(last_breaking: i32) -> Result<()> {
    if last_breaking <= KNOWN_VERSION {
        return Ok(());
    }
    Err(DbError::Schema(format!(
        "the database has had migration {last_breaking}, which is marked breaking, and this release knows only \
         {KNOWN_VERSION}; upgrade entitled on this machine"
    )))
}

impl Db {
    /// Applies the missing migrations, and returns the version that the schema had before. If another transaction holds
    /// a lock that a migration needs, the function fails with `DbError::Locked`, whose message names the lock's holder.
    /// The function sleeps for `PAUSE_FOR_READERS` before it returns that error, so the caller needs no pause of its
    /// own before trying again.
    pub async fn migrate(&self) -> Result<i32> {
        self.apply_migrations().await.inspect(|_| self.trust_schema())
    }

    /// Works like `migrate`, but does not mark the schema as ready. `Db` therefore goes on refusing every statement
    /// that needs the schema, until the caller calls `trust_schema`.
    pub(super) async fn apply_migrations(&self) -> Result<i32> {
        let result = super::pool::retrying_races(|| self.try_to_migrate()).await;
        let Err(DbError::Locked(_)) = result else { return result };
        let holders = self.all_without_schema(sql!(Alone, "schema/lock_holders")).await?;
        let holders: Vec<String> = column(holders, |Only(holder)| holder);
        tokio::time::sleep(PAUSE_FOR_READERS).await;
        let holders = if holders.is_empty() { "a transaction".to_owned() } else { holders.join(" and ") };
        Err(DbError::Locked(format!("the migration waits for {holders}; it is tried again until that has ended")))
    }

    async fn try_to_migrate(&self) -> Result<i32> {
        let connection = self.long_transaction().await?;
        let client = &connection;
        // Read the version first, and take the migration lock only if a migration is missing. If the schema is up to
        // date, the daemon can then start under a role that may use the schema but may not migrate it.
        let mut found = applied(client).await?;
        if found.version < KNOWN_VERSION {
            query(client, sql!(Request, "schema/lock_migrations")).await?;
            found = applied(client).await?;
        }
        if found.version < KNOWN_VERSION {
            if found.version == 0 {
                let server = query(client, sql!(Request, "schema/server_settings")).await?;
                server.iter().try_for_each(|row| ServerSettings::from_row(row)?.check_fit())?;
                client.batch_execute(sql!(Request, "schema/create_schema").sql).await?;
            }
            client.batch_execute(sql!(Request, "schema/lock_everything").sql).await?;
            for (version, migration) in (1..).zip(&MIGRATIONS).filter(|(version, _)| *version > found.version) {
                client.batch_execute(&migration.statements()).await?;
                query(client, sql!(Request, "schema/record_migration", version, breaking = migration.breaking)).await?;
            }
            client.batch_execute(&ROUTINES.concat()).await?;
        }
        client.batch_execute("COMMIT").await?;
        refuse_if_breaking(found.last_breaking)?;
        Ok(found.version)
    }

    /// Returns the schema's version without migrating it. Zero means that no migration has been applied. Fails if a
    /// later release has applied a breaking migration. If no migration is missing, the schema is marked as ready for
    /// use.
    pub async fn schema_version(&self) -> Result<i32> {
        let connection = self.long_transaction().await?;
        let found = applied(&connection).await?;
        refuse_if_breaking(found.last_breaking)?;
        if found.version >= KNOWN_VERSION {
            self.trust_schema();
        }
        Ok(found.version)
    }

    /// Fails if a later release has applied a breaking migration. The check reads only the table `migrations`, because
    /// the later release may have changed any other table.
    pub async fn check_schema(&self) -> Result<()> {
        refuse_if_breaking(self.one::<Applied>(sql!(Unflushed, "schema/applied_migrations")).await?.last_breaking)
    }
}

pub(super) async fn applied(client: &Client) -> Result<Applied> {
    let exists = query(client, sql!(Request, "schema/migrations_exist")).await?;
    if !exists.iter().any(|row| Only::from_row(row).is_ok_and(|Only(exists)| exists)) {
        return Ok(Applied::default());
    }
    let rows = query(client, sql!(Request, "schema/applied_migrations")).await?;
    rows.first().map_or(Ok(Applied::default()), Applied::from_row)
}

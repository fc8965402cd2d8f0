//! Replaces the present data with a backup's data, in one transaction.
//!
//! If the database has no schema `entitled`, the backup is loaded unchanged. Otherwise the backup is loaded beside the
//! present schema and migrated, and only the backup's rows are copied into the present schema.

use super::dump::Dump;
use super::migrate::{KNOWN_VERSION, MIGRATIONS, applied};
use super::pool::query;
use super::statement::{FromRow, Only, Statement};
use super::{Db, DbError};
use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures_util::SinkExt;
use std::path::Path;
use tokio_postgres::{Client, types::FromSql};

/// A restore that has done everything but commit. Dropping the `Restore` rolls it back.
pub struct Restore {
    connection: deadpool_postgres::ClientWrapper,
    /// Each `GRANT` from the backup that was tried, with the reason if Postgres refused it.
    pub grants: Vec<(String, Option<String>)>,
}

impl Restore {
    pub async fn commit(&self) -> super::Result<()> {
        run(&self.connection, "COMMIT").await
    }
}

impl Db {
    pub async fn prepare_restore(&self, backup: &Path) -> Result<Restore> {
        let backup_grants = Dump::grants(backup)?;
        let server = self.server_settings().await?;
        let connection = self.long_transaction().await?;
        let client = &connection;
        run(client, sql!(Request, "restore/begin").sql).await?;
        query(client, sql!(Request, "schema/lock_migrations")).await?;

        let present = applied(client).await?.version;
        match present {
            0 => server.check_fit()?,
            KNOWN_VERSION => {
                // The first check spares a running instance the locks. The second finds an instance that has started
                // before the locks were taken.
                refuse_if_obstructed(client).await?;
                run(client, sql!(Request, "restore/block_writers").sql).await?;
                refuse_if_obstructed(client).await?;
            }
            ..KNOWN_VERSION => bail!("the database's schema is version {present}; run `entitled migrate` first"),
            _ => bail!("the database's schema is newer than this release; upgrade entitled on this machine"),
        }
        let has_grants = value(client, sql!(Request, "restore/has_grants")).await? == Some(true);

        run(client, sql!(Request, "restore/make_room").sql).await?;
        load(client, Dump::open(backup)?).await.map_err(explain_refusal)?;
        let found = applied(client).await?.version;
        ensure!(
            found > 0,
            "the file is no backup of entitled; make one with `pg_dump --format=custom --schema=entitled`"
        );
        ensure!(found <= KNOWN_VERSION, "the backup is from a later release; upgrade entitled on this machine");
        if present > 0 {
            // Only the backup's tables are migrated, because the present schema keeps its own views and functions.
            for (_, migration) in (1..).zip(&MIGRATIONS).filter(|(version, _)| *version > found) {
                run(client, migration.sql).await?;
            }
            run(client, sql!(Request, "restore/replace_rows").sql).await?;
            query(client, sql!(Request, "restore/mark")).await?;
        }

        let mut grants = Vec::new();
        for grant in backup_grants.into_iter().filter(|_| !has_grants) {
            let refusal = try_grant(client, &grant).await?;
            grants.push((grant, refusal));
        }
        Ok(Restore { connection, grants })
    }

    /// Makes the next start move ids and cursors beyond any that may have been given out since the backup.
    pub async fn mark_restored(&self) -> super::Result<()> {
        self.run(sql!(Request, "restore/mark")).await
    }
}

async fn refuse_if_obstructed(client: &Client) -> Result<()> {
    // Postgres would otherwise answer from the list of connections that it read first in this transaction.
    run(client, "SELECT pg_stat_clear_snapshot()").await?;
    match value::<String>(client, sql!(Request, "restore/obstacle")).await? {
        Some(obstacle) => bail!(obstacle),
        None => Ok(()),
    }
}

/// Adds the likely cause if Postgres has refused a statement of the backup, as it does when the backup lacks part of
/// the schema.
fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(DbError::Refused(reason)) => anyhow::anyhow!(
            "the backup cannot be loaded ({reason}); it must hold the whole schema, as from `pg_dump --format=custom \
             --schema=entitled`"
        ),
        _ => error,
    }
}

async fn load(client: &Client, mut dump: Dump) -> Result<()> {
    loop {
        let part = dump.next_part()?;
        run(client, &part.statements).await?;
        let Some(copy) = part.copy else { break };
        let mut table = std::pin::pin!(client.copy_in(&copy).await.map_err(DbError::from)?);
        loop {
            let (rows, is_last) = dump.rows()?;
            table.send(Bytes::from(rows)).await.map_err(DbError::from)?;
            if is_last {
                break;
            }
        }
        table.finish().await.map_err(DbError::from)?;
    }
    Ok(run(client, "SET LOCAL client_encoding = 'UTF8'").await?)
}

/// Runs a `GRANT`. If Postgres refuses it, as when this server lacks the role, returns the reason and lets the
/// transaction go on.
async fn try_grant(client: &Client, grant: &str) -> super::Result<Option<String>> {
    match run(client, &format!("SAVEPOINT granting; {grant} RELEASE granting")).await {
        Err(DbError::Refused(reason)) => run(client, "ROLLBACK TO granting").await.map(|()| Some(reason)),
        result => result.map(|()| None),
    }
}

async fn value<T: for<'a> FromSql<'a>>(client: &Client, statement: Statement<'_>) -> super::Result<Option<T>> {
    query(client, statement).await?.first().map(|row| Only::from_row(row).map(|Only(value)| value)).transpose()
}

async fn run(client: &Client, statements: &str) -> super::Result<()> {
    Ok(client.batch_execute(statements).await?)
}

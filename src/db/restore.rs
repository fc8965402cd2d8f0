//! Replaces the present data with a backup's data, in one transaction.
//!
//! If the database has none of entitled's tables, the backup is loaded unchanged. Otherwise the backup is loaded into a
//! second schema, and is migrated there to the current version. The rows of that second schema then replace the rows of
//! the existing schema.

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
                // Check for obstacles, such as a running instance, both before and after locking the tables. The first
                // check keeps the locks from blocking an instance that is already running. The second check finds an
                // instance that started between the first check and the locking.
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
            // Bring the backup's tables up to date, and then copy their rows into the existing schema. No views or
            // functions are installed for the backup, because the existing schema keeps its own.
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

    /// Records that the database has been restored. The next call of the SQL function `assume_restore`, for example
    /// when an instance starts, then moves the ids and cursors ahead. Numbers that were given out after the backup was
    /// made are therefore not reused.
    pub async fn mark_restored(&self) -> super::Result<()> {
        self.run(sql!(Request, "restore/mark")).await
    }
}

async fn refuse_if_obstructed(client: &Client) -> Result<()> {
    // Postgres reads its list of connections (`pg_stat_activity`) only once in each transaction. Discard that copy, so
    // that the query below sees the connections that exist now.
    run(client, "SELECT pg_stat_clear_snapshot()").await?;
    match value::<String>(client, sql!(Request, "restore/obstacle")).await? {
        Some(obstacle) => bail!(obstacle),
        None => Ok(()),
    }
}

/// If the error says that Postgres refused a statement from the backup, adds the likely cause: the backup does not hold
/// the whole schema. Any other error is returned unchanged.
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

/// Runs a `GRANT`. If Postgres refuses the statement, for example because the role does not exist on this server, the
/// function returns the reason, and the transaction can still be used.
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

//! Forward-only migrations, compiled in.

use super::pool::query;
use super::statement::{FromRow, Only};
use super::{Db, DbError, Result};
use tokio_postgres::Client;

struct Migration {
    sql: &'static str,
    /// Whether the release before it must stop running once it is applied.
    breaking: bool,
}

const MIGRATIONS: [Migration; 1] =
    [Migration { sql: include_str!("../../sql/migrations/0001_initial.sql"), breaking: false }];

pub const KNOWN_VERSION: i32 = MIGRATIONS.len() as i32;

#[derive(Default)]
struct Applied {
    version: i32,
    last_breaking: i32,
}

from_row!(Applied { version, last_breaking });

/// A newer schema will do, unless one of its migrations says that it will not.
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
    /// Applies what is missing, and returns the version that it found.
    pub async fn migrate(&self) -> Result<i32> {
        let client = self.long_transaction().await?;
        // Unlocked first, so that a role that may only use the schema can still start.
        let mut found = applied(&client).await?;
        if found.version < KNOWN_VERSION {
            query(&client, sql!(Request, "lock_migrations"), &[]).await?;
            found = applied(&client).await?;
            if found.version == 0 {
                client.batch_execute(sql!(Request, "create_schema").sql).await?;
            }
            for (version, migration) in (1..).zip(&MIGRATIONS).filter(|(version, _)| *version > found.version) {
                client.batch_execute(migration.sql).await?;
                query(&client, sql!(Request, "record_migration"), &[&version, &migration.breaking]).await?;
            }
        }
        client.batch_execute("COMMIT").await?;
        refuse_if_breaking(found.last_breaking)?;
        self.trust_schema();
        Ok(found.version)
    }

    /// Changes nothing. Zero is a database without the schema.
    pub async fn schema_version(&self) -> Result<i32> {
        let found = applied(&*self.long_transaction().await?).await?;
        refuse_if_breaking(found.last_breaking)?;
        if found.version >= KNOWN_VERSION {
            self.trust_schema();
        }
        Ok(found.version)
    }
}

async fn applied(client: &Client) -> Result<Applied> {
    let exists = query(client, sql!(Request, "migrations_exist"), &[]).await?;
    if !exists.iter().any(|row| Only::from_row(row).is_ok_and(|Only(exists)| exists)) {
        return Ok(Applied::default());
    }
    let rows = query(client, sql!(Request, "applied_migrations"), &[]).await?;
    rows.first().map_or(Ok(Applied::default()), Applied::from_row)
}

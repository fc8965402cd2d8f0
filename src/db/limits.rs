//! Reads the limits and rights that Postgres has set for our role.

use super::statement::Only;
use super::{Db, Result};

pub struct ConnectionLimit {
    /// What the limit applies to: `role`, `database` or `server`.
    pub scope: String,
    /// The name of the role or the database, quoted for SQL. It is empty for the server's limit.
    pub name: String,
    pub allowed: i32,
    /// How many connections count against the limit and have a different `application_name` than ours.
    pub used_by_others: i32,
}

from_row!(ConnectionLimit { scope, name, allowed, used_by_others });

impl ConnectionLimit {
    /// Returns how many connections other applications leave for entitled, including those that entitled's processes
    /// already have open.
    pub fn left(&self) -> i32 {
        self.allowed - self.used_by_others
    }
}

impl Db {
    pub async fn connection_limits(&self) -> Result<Vec<ConnectionLimit>> {
        self.all_without_schema(sql!(Alone, "schema/connection_limits")).await
    }

    /// Reads Postgres's connection limits, and keeps the total of this instance's connections below the lowest limit,
    /// so that one connection stays free for commands such as `entitled status`. (An instance always allows itself two
    /// connections, however low the limit is.) The instance cannot simply open connections until Postgres refuses one:
    /// if it happened to take exactly the last connection, it would see no refusal, and would leave no connection free.
    pub async fn heed_connection_limits(&self) -> Result<()> {
        let lowest = self.connection_limits().await?.iter().map(ConnectionLimit::left).min();
        if let Some(lowest) = lowest {
            self.share().set_limit(lowest.try_into().unwrap_or(0));
        }
        Ok(())
    }

    /// Returns the `GRANT` statement that the role needs to make temporary tables, or `None` if the role has that
    /// right.
    pub async fn missing_temporary_grant(&self) -> Result<Option<String>> {
        let mut grants = self.all_without_schema(sql!(Alone, "schema/missing_temporary_grant")).await?;
        Ok(grants.pop().map(|Only(grant)| grant))
    }
}

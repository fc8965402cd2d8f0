//! What Postgres allows the role.

use super::statement::Only;
use super::{Db, Result};

pub struct ConnectionLimit {
    /// `role`, `database` or `server`.
    pub scope: String,
    /// Of the role or the database, quoted for SQL.
    pub name: String,
    pub allowed: i32,
    /// Connections of other applications that count against the limit.
    pub used_by_others: i32,
}

from_row!(ConnectionLimit { scope, name, allowed, used_by_others });

impl ConnectionLimit {
    /// How many connections other clients leave for entitled.
    pub fn left(&self) -> i32 {
        self.allowed - self.used_by_others
    }
}

impl Db {
    pub async fn connection_limits(&self) -> Result<Vec<ConnectionLimit>> {
        self.all_without_schema(sql!(Alone, "schema/connection_limits")).await
    }

    /// Keeps all pools under the lowest limit. Waiting for a refusal would not do, because an instance that has taken
    /// exactly the last place is refused nothing, and yet keeps `status` out.
    pub async fn heed_connection_limits(&self) -> Result<()> {
        let lowest = self.connection_limits().await?.iter().map(ConnectionLimit::left).min();
        if let Some(lowest) = lowest {
            self.share().set_limit(lowest.try_into().unwrap_or(0));
        }
        Ok(())
    }

    /// The statement that grants the right to make temporary tables, if the role lacks it. Needs no schema.
    pub async fn missing_temporary_grant(&self) -> Result<Option<String>> {
        let mut grants = self.all_without_schema(sql!(Alone, "schema/missing_temporary_grant")).await?;
        Ok(grants.pop().map(|Only(grant)| grant))
    }
}

//! The feed of changes.

use super::statement::{FromRow, field};
use super::{Db, DbError, Result};
use crate::model::{AnnouncedState, Cause, Change};
use tokio_postgres::types::Json;

const PUBLISH_BATCH: i64 = 5000;

from_row!(Change {
    at, id, store, license_id, subscription_id, account, account_entitled, cause;
    |row| cursor: field::<i64>(row, "cursor")?.to_string(),
    before: field::<Json<AnnouncedState>>(row, "before")?.0,
    after: field::<Option<Json<AnnouncedState>>>(row, "after")?.map(|Json(state)| state),
});

pub struct Feed {
    pub head: i64,
    pub pruned_through: i64,
    pub changes: Vec<Change>,
}

pub struct Published {
    pub head: i64,
    pub count: i64,
    /// How many of them took access away, by store and cause.
    pub losses: Vec<(String, Cause, u64)>,
}

from_row!(Published { head, count; |row| losses: field::<Json<_>>(row, "losses")?.0 });

impl Published {
    pub fn more_wait(&self) -> bool {
        self.count == PUBLISH_BATCH
    }
}

impl Db {
    /// Gives cursors to one batch of committed changes.
    pub async fn publish_changes(&self) -> Result<Option<Published>> {
        self.first(sql!(Durable, "feed/publish", limit = PUBLISH_BATCH)).await
    }

    pub async fn changes(&self, after: i64, limit: i64) -> Result<Feed> {
        let rows = self.rows(sql!(Alone, "feed/list", after, limit)).await?;
        let bounds = rows.first().ok_or_else(|| DbError::Refused("entitled.change_feed is empty".into()))?;
        let changes = rows.iter().filter(|row| matches!(field::<Option<i64>>(row, "cursor"), Ok(Some(_))));
        Ok(Feed {
            head: field(bounds, "head")?,
            pruned_through: field(bounds, "pruned_through")?,
            changes: changes.map(Change::from_row).collect::<Result<_>>()?,
        })
    }
}

//! The database queries that publish changes to the feed and read the feed.

use super::statement::{FromRow, Only, field};
use super::{Db, DbError, Result};
use crate::model::{AnnouncedState, Cause, Change};
use tokio_postgres::types::Json;

const PUBLISH_BATCH: i64 = 5000;

from_row!(Change {
    at, id, store, license_id, subscription_id, account, account_entitled, account_event, cause;
    |row| cursor: field::<i64>(row, "cursor")?.to_string(),
    before: field::<Json<AnnouncedState>>(row, "before")?.0,
    after: field::<Option<Json<AnnouncedState>>>(row, "after")?.map(|Json(state)| state),
});

pub struct Feed {
    pub head: i64,
    pub pruned_through: i64,
    /// True if the client's cursor may belong to a part of the feed that was lost when the database was restored from a
    /// backup. The client must then read the current state afresh, instead of following the feed from that cursor.
    pub lost: bool,
    pub changes: Vec<Change>,
    /// The cursor of the last change in `changes`, or `head` if `changes` is empty.
    pub next: i64,
}

pub struct Published {
    pub head: i64,
    pub more_wait: bool,
    /// How many of the published changes took a license's access away, by store and cause.
    pub losses: Vec<(String, Cause, u64)>,
}

from_row!(Published { head, more_wait; |row| losses: field::<Json<_>>(row, "losses")?.0 });

impl Db {
    /// Publishes one batch of committed changes, by giving each change its cursor. Only then does a change appear in
    /// the feed and in the history. Returns `None` if no change was waiting.
    pub async fn publish_changes(&self) -> Result<Option<Published>> {
        self.first(sql!(Durable, "feed/publish", limit = PUBLISH_BATCH)).await
    }

    pub async fn feed_stalled_since(&self) -> Result<Option<jiff::Timestamp>> {
        Ok(self.first(sql!(Unflushed, "feed/stalled_since")).await?.map(|Only(since)| since))
    }

    pub async fn changes(&self, after: i64, account: Option<&str>, limit: i64) -> Result<Feed> {
        let rows = self.raw_page(sql!(Alone, "feed/list", after, account, limit)).await?.rows;
        let bounds = rows.first().ok_or_else(|| DbError::Refused("entitled.change_feed is empty".into()))?;
        let changes = rows.iter().filter(|row| matches!(field::<Option<i64>>(row, "cursor"), Ok(Some(_))));
        let (head, last) = (field(bounds, "head")?, rows.last().unwrap_or(bounds));
        Ok(Feed {
            head,
            next: field::<Option<i64>>(last, "cursor")?.unwrap_or(head),
            lost: field(bounds, "lost")?,
            pruned_through: field(bounds, "pruned_through")?,
            changes: changes.map(Change::from_row).collect::<Result<_>>()?,
        })
    }
}

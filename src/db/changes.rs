//! The feed of changes.

use super::statement::{FromRow, field};
use super::{Db, DbError, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::{Row, types::Json};
use utoipa::ToSchema;

const PUBLISH_BATCH: i64 = 5000;

/// What a backend acts on, before or after a change.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct State {
    pub entitled: bool,
    /// As on a license, but `grace` reads `valid`: going stale is no change.
    pub reason: String,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: serde_json::Value,
    pub account: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub cursor: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Our id of the license.
    pub id: i64,
    pub store: String,
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
    pub account: Option<String>,
    /// The source of the check (`webhook`, `settle`, `sweep`, `expiry`, `registration`, `import`, `manual`, `probe`), or
    /// `override`, `override_cleared`, `override_ended`, `grace_ended`, `identity_changed`, `account_changed`, `removed`.
    pub cause: String,
    pub before: State,
    /// Null when the license was removed.
    pub after: Option<State>,
}

impl FromRow for Change {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            cursor: field::<i64>(row, "cursor")?.to_string(),
            at: field(row, "at")?,
            id: field(row, "id")?,
            store: field(row, "store")?,
            license_id: field(row, "license_id")?,
            subscription_id: field(row, "subscription_id")?,
            account: field(row, "account")?,
            cause: field(row, "cause")?,
            before: field::<Json<State>>(row, "before")?.0,
            after: field::<Option<Json<State>>>(row, "after")?.map(|Json(state)| state),
        })
    }
}

pub struct Feed {
    pub head: i64,
    pub pruned_through: i64,
    pub changes: Vec<Change>,
}

pub struct Published {
    pub head: i64,
    pub count: i64,
}

from_row!(Published { head, count });

impl Published {
    pub fn more_wait(&self) -> bool {
        self.count == PUBLISH_BATCH
    }
}

impl Db {
    /// Gives cursors to one batch of committed changes.
    pub async fn publish_changes(&self) -> Result<Option<Published>> {
        self.first(sql!(Durable, "publish_changes"), &[&PUBLISH_BATCH]).await
    }

    pub async fn changes(&self, after: i64, limit: i64) -> Result<Feed> {
        let rows = self.rows(sql!(Bare, "list_changes"), &[&after, &limit]).await?;
        let bounds = rows.first().ok_or_else(|| DbError::Refused("entitled.change_feed is empty".into()))?;
        let changes = rows.iter().filter(|row| matches!(field::<Option<i64>>(row, "cursor"), Ok(Some(_))));
        Ok(Feed {
            head: field(bounds, "head")?,
            pruned_through: field(bounds, "pruned_through")?,
            changes: changes.map(Change::from_row).collect::<Result<_>>()?,
        })
    }
}

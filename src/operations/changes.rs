//! Reads the feed of changes one page at a time, for a backend that follows the feed.

use super::accounts::stored_name;
use super::{Operations, Refusal, Result, invalid, page_size};
use crate::model::{Change, Code};
use crate::telemetry::metrics::METRICS;
use serde::Serialize;
use utoipa::ToSchema;

const MOST_BATCHES_PER_REQUEST: usize = 4;
const RESYNC: Refusal = Refusal::Missing(
    Code::CursorGone,
    "this cursor is older than retention, lost in a restore, or from another database. To resync: take `next` from \
     GET /v1/changes?after=latest, read every license from GET /v1/licenses, then follow from that cursor",
);

#[derive(Serialize, ToSchema)]
pub struct Changes {
    pub data: Vec<Change>,
    /// The cursor to pass as `after` next time. It is always set, even when there was no change.
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = String)]
    pub next: i64,
}

fn as_text<S: serde::Serializer>(cursor: &i64, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(cursor)
}

impl Operations {
    /// Returns one page of the feed. `after` is a cursor, or `latest` to get only the newest cursor. Without `after`,
    /// the page starts at the oldest change that is kept.
    pub async fn changes(&self, after: Option<&str>, account: Option<&str>, limit: Option<i64>) -> Result<Changes> {
        let unfit = || invalid("account", "is no account's name; give one line of text, or leave it out");
        let account = account.map(|given| stored_name(given).ok_or_else(unfit)).transpose()?;
        let size = page_size(limit)?;
        let cursor = match after {
            None | Some("") => None,
            Some("latest") => {
                self.publish().await;
                return Ok(Changes { data: Vec::new(), next: self.db.changes(0, None, 0).await?.head });
            }
            Some(text) => {
                Some(text.parse::<u64>().ok().and_then(|cursor| i64::try_from(cursor).ok()).ok_or_else(|| {
                    invalid("after", "is not a cursor; pass the `next` of an earlier reply, or `latest`")
                })?)
            }
        };
        self.publish().await;
        let feed = self.db.changes(cursor.unwrap_or(0), account.as_deref(), size).await?;
        if feed.lost || cursor.is_some_and(|cursor| !(feed.pruned_through..=feed.head).contains(&cursor)) {
            return Err(RESYNC);
        }
        Ok(Changes { next: feed.next, data: feed.changes })
    }

    /// Publishes changes that are logged but not yet in the feed, up to `MOST_BATCHES_PER_REQUEST` batches of them. A
    /// caller that has just caused a change then normally finds that change in the feed and the history. Errors are
    /// ignored, because the scheduler later publishes any change that is left.
    pub async fn publish(&self) {
        for _ in 0..MOST_BATCHES_PER_REQUEST {
            let Ok(Some(published)) = self.db.publish_changes().await else { return };
            METRICS.count_losses(&published.losses);
            if !published.more_wait {
                return;
            }
        }
    }
}

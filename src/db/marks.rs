//! What the dashboard must remember across a fleet: sessions that have ended, and forms that have been sent.

use super::statement::Only;
use super::types::Interval;
use super::{Db, Result};
use std::time::Duration;
use uuid::Uuid;

pub struct Mark {
    pub result: Option<String>,
}

impl Db {
    /// Sets the mark `id` for the given time. Returns false if the mark was already set.
    pub async fn set_mark(&self, id: Uuid, length: Duration) -> Result<bool> {
        Ok(!self.rows(sql!(Durable, "marks/set_if_new", id, length = Interval(length))).await?.is_empty())
    }

    pub async fn mark(&self, id: Uuid) -> Result<Option<Mark>> {
        Ok(self.first(sql!(Alone, "marks/read", id)).await?.map(|Only(result)| Mark { result }))
    }

    pub async fn set_marks_result(&self, id: Uuid, result: &str) -> Result<()> {
        self.run(sql!(Durable, "marks/set_result", id, result)).await
    }

    pub async fn clear_mark(&self, id: Uuid) -> Result<()> {
        self.run(sql!(Durable, "marks/clear", id)).await
    }
}

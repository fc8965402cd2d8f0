//! Records which nonces have been used. A nonce is the random id of one dashboard session or one form. It is used up
//! when the session ends or the form is submitted. All instances share the record, so no instance accepts a session
//! that has ended, or carries out the same form twice.

use super::statement::Only;
use super::types::Interval;
use super::{Db, Result};
use std::time::Duration;
use uuid::Uuid;

pub struct UsedNonce {
    pub result: Option<String>,
}

impl Db {
    /// Records that the nonce `id` is used, and keeps that record for at least the time `length`. Returns false if the
    /// nonce was used already.
    pub async fn use_nonce(&self, id: Uuid, length: Duration) -> Result<bool> {
        Ok(!self.rows(sql!(Durable, "nonces/use_if_unused", id, length = Interval(length))).await?.is_empty())
    }

    pub async fn used_nonce(&self, id: Uuid) -> Result<Option<UsedNonce>> {
        Ok(self.first(sql!(Alone, "nonces/read", id)).await?.map(|Only(result)| UsedNonce { result }))
    }

    pub async fn set_nonce_result(&self, id: Uuid, result: &str) -> Result<()> {
        self.run(sql!(Durable, "nonces/set_result", id, result)).await
    }

    pub async fn release_nonce(&self, id: Uuid) -> Result<()> {
        self.run(sql!(Durable, "nonces/release", id)).await
    }
}

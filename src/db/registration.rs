//! Licenses coming in, one at a time or a file at a time, through the same statement.

use super::pool::query;
use super::statement::{FromRow, Interval, Parameter};
use super::{Db, DbError, Result};
use deadpool_postgres::ClientWrapper;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use std::{pin::Pin, time::Duration};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

const RACE_RETRIES: usize = 3;

/// A registration that has been checked.
pub struct Wanted {
    pub store: String,
    pub license_key: SecretString,
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
    pub account: Option<String>,
    pub client_domain: Option<String>,
    pub installation_id: Option<String>,
    pub transfer: bool,
}

/// With any conflict, nothing was written.
pub struct Registered {
    pub id: Option<i64>,
    pub total: i64,
    pub created: i64,
    pub updated: i64,
    pub check_requested_at: Option<Timestamp>,
    pub conflicts: i64,
    /// The first thousand conflicts: their lines, and for each `license_id` or `account`.
    pub conflict_lines: Vec<i64>,
    pub conflict_fields: Vec<String>,
    raced: bool,
}

/// Two lines of a file that cannot both be true.
pub struct Contradiction {
    pub line: i64,
    pub earlier: i64,
    pub field: String,
}

from_row!(Registered {
    id,
    total,
    created,
    updated,
    check_requested_at,
    conflicts,
    conflict_lines,
    conflict_fields,
    raced
});
from_row!(Contradiction { line, earlier, field });

/// Ignores letter case, as WordPress's database does: otherwise one key could serve two accounts.
pub(super) fn key_hash(key: &str) -> [u8; 32] {
    Sha256::digest(key.trim().to_lowercase()).into()
}

fn raced() -> DbError {
    DbError::Raced("a license was changed meanwhile".into())
}

impl Db {
    pub async fn register(&self, wanted: &Wanted, check_even_if_valid: bool) -> Result<Registered> {
        let Wanted {
            store,
            license_key,
            license_id,
            subscription_id,
            account,
            client_domain,
            installation_id,
            transfer,
        } = wanted;
        let (key, no_override) = (license_key.expose_secret(), None::<Interval>);
        let hash = key_hash(key);
        let parameters: [&dyn Parameter; 13] = [
            &"registration",
            &no_override,
            &check_even_if_valid,
            &true,
            store,
            &key,
            &hash.as_slice(),
            license_id,
            subscription_id,
            account,
            client_domain,
            installation_id,
            transfer,
        ];
        for _ in 0..RACE_RETRIES {
            let registered: Registered =
                self.one(sql!(Durable, "wanted_from_parameters", "register"), &parameters).await?;
            if !registered.raced {
                return Ok(registered);
            }
        }
        Err(raced())
    }

    pub async fn begin_import(&self) -> Result<Import> {
        let client = self.long_transaction().await?;
        client.batch_execute(sql!(Request, "create_import_table").sql).await?;
        let sink = client.copy_in("COPY pg_temp.import FROM STDIN BINARY").await?;
        let (number, text) = (Type::INT8, Type::TEXT);
        let types =
            [&number, &text, &text, &Type::BYTEA, &number, &number, &text, &text, &text, &Type::BOOL].map(Clone::clone);
        Ok(Import { client, rows: Box::pin(BinaryCopyInWriter::new(sink, &types)) })
    }
}

/// One transaction, staged in Postgres so that this process holds one row at a time. Dropping it changes nothing.
pub struct Import {
    client: ClientWrapper,
    rows: Pin<Box<BinaryCopyInWriter>>,
}

impl Import {
    pub async fn stage(&mut self, line: i64, wanted: &Wanted) -> Result<()> {
        let Wanted {
            store,
            license_key,
            license_id,
            subscription_id,
            account,
            client_domain,
            installation_id,
            transfer,
        } = wanted;
        let key = license_key.expose_secret();
        let hash = key_hash(key);
        let row = self.rows.as_mut();
        row.write(&[
            &line,
            store,
            &key,
            &hash.as_slice(),
            license_id,
            subscription_id,
            account,
            client_domain,
            installation_id,
            transfer,
        ])
        .await?;
        Ok(())
    }

    /// Ends the staging.
    pub async fn contradictions(&mut self) -> Result<Vec<Contradiction>> {
        self.rows.as_mut().finish().await?;
        self.client.batch_execute("ANALYZE pg_temp.import").await?;
        query(&self.client, sql!(Request, "import_contradictions"), &[])
            .await?
            .iter()
            .map(Contradiction::from_row)
            .collect()
    }

    /// Without `write` it only counts, and locks no license.
    pub async fn register(&self, override_for: Option<Duration>, write: bool) -> Result<Registered> {
        let statement = sql!(Request, "wanted_from_import", "register");
        let rows = query(&self.client, statement, &[&"import", &override_for.map(Interval), &false, &write]).await?;
        let registered = rows.first().map(Registered::from_row).transpose()?;
        registered.filter(|registered| !registered.raced).ok_or_else(raced)
    }

    pub async fn commit(self) -> Result<()> {
        // The planner would otherwise take a million new rows for none until autovacuum comes round.
        Ok(self.client.batch_execute("ANALYZE (SKIP_LOCKED) entitled.licenses; COMMIT").await?)
    }
}

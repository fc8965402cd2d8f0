//! Implements the operations that users can ask for, such as registering a license. The command line, the API and the
//! dashboard all call this module, so each operation is written only once.

pub mod accounts;
mod activation;
mod audit;
mod cells;
pub mod changes;
pub mod events;
pub mod export;
pub mod health;
pub mod import;
pub mod licenses;
pub mod overrides;
pub mod probe;
pub mod registration;
pub mod search;
pub mod stores;
pub mod waiting;

use crate::config::{Config, Store};
use crate::db::{Db, DbError, Rows, SharedReads};
use crate::model::{Caller, Code, Power, Selection};
use crate::time::duration;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::Serialize;
use std::sync::Arc;
use utoipa::ToSchema;

const DEFAULT_PAGE: i64 = 100;
const MAX_PAGE: i64 = 1000;
const MAX_FILTER_BYTES: usize = 1000;
/// The limit on the lists in the detailed view of one license or event. It applies to the audit entries in the
/// timeline, and to the licenses that an event is about.
const STORY_LENGTH: i64 = 200;

#[derive(Clone)]
pub struct Operations {
    pub db: Db,
    pub reads: SharedReads,
    pub config: Arc<Config>,
    pub caller: Caller,
}

pub const FORBIDDEN: Refusal = Refusal::Missing(Code::Forbidden, "this token's role may not do that; ask an admin");

pub type Result<T> = std::result::Result<T, Refusal>;

/// The reason why an operation was refused. The message must not quote a field's value, which may be a key that was put
/// in the wrong field. It may repeat the name of an unknown field.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{field} {problem}")]
    Field { code: Code, field: String, problem: String },
    #[error("{1}")]
    Missing(Code, &'static str),
    #[error(transparent)]
    Database(#[from] DbError),
}

pub fn invalid(field: &str, problem: impl Into<String>) -> Refusal {
    refuse(Code::InvalidField, field, problem)
}

pub fn refuse(code: Code, field: &str, problem: impl Into<String>) -> Refusal {
    Refusal::Field { code, field: field.to_owned(), problem: problem.into() }
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub data: Vec<T>,
    /// The cursor to pass as `after` for the next page. Null on the last page.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// Builds a page of at most `size` rows. The caller must fetch one row more than `size`, because the extra row
    /// shows whether another page follows.
    fn new<I: ToString>(Rows { mut rows, cut }: Rows<T>, size: i64, id: impl Fn(&T) -> I) -> Self {
        let more = cut || rows.len() as i64 > size;
        rows.truncate(size as usize);
        Self { next: rows.last().filter(|_| more).map(|last| id(last).to_string()), data: rows }
    }
}

fn page_size(limit: Option<i64>) -> Result<i64> {
    Some(limit.unwrap_or(DEFAULT_PAGE))
        .filter(|size| (1..=MAX_PAGE).contains(size))
        .ok_or_else(|| invalid("limit", format!("must be from 1 to {MAX_PAGE}; page with `after` for more")))
}

/// Validates one line of text of at most `max_bytes`, and trims the white space that pasting adds. Blank text is
/// returned as `None`.
fn line_of_text(field: &str, given: Option<&str>, max_bytes: usize) -> Result<Option<String>> {
    let invisible = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    match given.map(|text| text.trim_matches(invisible)).filter(|text| !text.is_empty()) {
        Some(text) if text.len() > max_bytes => {
            Err(invalid(field, format!("is too long; keep it within {max_bytes} bytes")))
        }
        Some(text) if text.contains(char::is_control) => {
            Err(invalid(field, "has a line break or control character; give one line of text"))
        }
        text => Ok(text.map(str::to_owned)),
    }
}

/// Parses a point in time that is given as an age (`2h` means two hours ago), a UTC date or a full timestamp.
pub fn moment(field: &str, given: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(text) = given else { return Ok(None) };
    let ago = || Timestamp::now().checked_sub(duration::parse(text).ok()?).ok();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let problem = "is not a time; write an age like 2h, a UTC date like 2026-01-31, or 2026-01-31T09:00:00Z";
    let at = text.parse().ok().or_else(in_utc).or_else(ago).filter(|&at| at >= Timestamp::UNIX_EPOCH);
    at.map(Some).ok_or_else(|| invalid(field, problem))
}

impl Operations {
    pub fn new(db: &Db, reads: SharedReads, config: Arc<Config>, caller: Caller) -> Self {
        Self { db: db.acting_as(caller.name.clone()), reads, config, caller }
    }

    /// Refuses the request if it sets the option `field` and the caller is not an admin. Use this when other roles may
    /// make the request, but only an admin may use that option.
    fn admin_only(&self, field: &str, is_given: bool) -> Result<()> {
        if is_given && !self.caller.role.may(Power::Administer) {
            return Err(refuse(Code::Forbidden, field, "is for admins only; leave it out"));
        }
        Ok(())
    }

    async fn check_selection(&self, selection: &Selection<'_>) -> Result<()> {
        line_of_text("store_status", selection.store_status, MAX_FILTER_BYTES)?;
        match *selection {
            Selection { id: Some(id), .. } => self.license(id).await.map(drop),
            Selection { account: Some(name), .. } => {
                self.account(name, None).await?.licenses.first().map(drop).ok_or(accounts::NO_SUCH_ACCOUNT)
            }
            Selection { store: None, .. } => Err(invalid("store", "is missing; name a license or a store")),
            Selection { store, .. } => self.known_store(store).await,
        }
    }

    fn configured_store(&self, id: &str) -> Result<&Arc<Store>> {
        self.config.stores.get(id).ok_or_else(|| {
            let known = self.config.store_ids().into_iter().take(10).collect::<Vec<_>>().join(", ");
            refuse(Code::UnknownStore, "store", format!("is not in the configuration, which has: {known}"))
        })
    }

    /// Refuses a store id that is neither in this instance's configuration nor in the database. An id that is only in
    /// the database is accepted, because that store still has data to work with. The store may be configured on another
    /// instance, or may have been taken out of the configuration.
    async fn known_store(&self, id: Option<&str>) -> Result<()> {
        let Some(id) = id.filter(|id| !self.config.stores.contains_key(*id)) else { return Ok(()) };
        if Store::check_id(id).is_ok() && self.db.store_exists(id).await? {
            Ok(())
        } else {
            self.configured_store(id).map(drop)
        }
    }
}

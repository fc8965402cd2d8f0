//! The only code that runs SQL. Statements live in `sql/queries`, one to a file.

#[macro_use]
mod statement;

pub mod activity;
pub mod changes;
pub mod chores;
mod embedded;
mod error;
pub mod events;
pub mod fleet;
pub mod inbox;
pub mod leases;
pub mod licenses;
pub mod migrate;
mod pool;
pub mod registration;
mod shared_reads;
pub mod stores;
pub mod verdicts;

pub use error::{DbError, Result};
pub use pool::{Db, Postgres};
pub use shared_reads::SharedReads;

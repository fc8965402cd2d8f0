//! All SQL is run from this module. Apart from a few short ones, the statements live in `sql/queries`. Views and
//! functions live in `sql/routines`.

#[macro_use]
mod statement;

mod abandoned;
pub mod accounts;
pub mod activations;
pub mod activity;
mod audit;
mod cancel;
pub mod changes;
pub mod chores;
pub mod cluster;
mod connect;
mod dump;
mod error;
pub mod events;
pub mod fleet;
pub mod inbox;
pub mod leases;
pub mod licenses;
pub mod limits;
pub mod migrate;
mod nonces;
pub mod pages;
mod pool;
mod rationing;
pub mod registration;
mod restore;
pub mod selections;
mod shared_reads;
pub mod stores;
mod types;
pub mod verdicts;

pub use error::{DbError, Result};
pub use pool::{Db, Postgres, Rows};
pub use shared_reads::{LICENSES_PER_ACCOUNT, SharedReads};

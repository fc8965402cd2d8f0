//! The store's protocol. Knows no database.

pub mod answer;
pub mod client;
mod dates;
pub mod event;
pub mod fault;
mod json;
mod scrub;
pub mod signature;

pub use json::store_id;

//! The protocol that WooNooW stores speak. Nothing in this module uses the database.

pub mod activation;
pub mod answer;
pub mod client;
mod dates;
pub mod fault;
pub mod json;
pub mod scrub;
pub mod signature;
pub mod webhook;

pub use dates::time_zone;
pub use json::store_id;

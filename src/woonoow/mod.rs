//! The store's protocol. Knows no database.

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

//! Implements the protocol of WooNooW stores: their webhooks, and the calls that validate and activate a key. Nothing
//! in this module uses the database.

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

//! Contains the daemon's logging, metrics and traffic counts. Callers must never pass a license key, a secret or a
//! token to this module.

pub mod activity;
pub mod journal;
pub mod metrics;
pub mod output;
pub mod store_news;

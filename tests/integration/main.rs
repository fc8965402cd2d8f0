//! The built binary against real Postgres and a store behind real TLS.

#[path = "../support/mod.rs"]
mod support;

mod receiving;

//! The built binary against real Postgres and a store behind real TLS.

#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod activation;
mod api;
mod changes;
mod chaos;
mod checking;
mod claims;
mod commands;
mod configuration;
mod connecting;
mod connection_limits;
mod dashboard;
mod database;
mod denials;
mod dev;
mod first_day;
mod fleet;
mod gaps;
mod health;
mod history;
mod identities;
mod import;
mod keys;
mod losses;
mod manual;
mod outages;
mod plans;
mod pressure;
mod progress;
mod reach;
mod receiving;
mod restores;
mod retention;
mod roles;
mod schedule;
mod schema;
mod schema_file;
mod secrets;
mod sweeping;
mod throttling;
mod unmapped;
mod upgrades;
mod waiting;

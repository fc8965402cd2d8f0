//! The suites that need WordPress, systemd or a browser. `scripts/test --system` installs those and runs them.

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod alert_rules;
mod dashboard;
mod full_disk;
mod systemd;
mod wordpress;

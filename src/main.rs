//! Keeps a SaaS backend's view of WooNooW licenses true. `docs/architecture.md` is the map.

mod actors;
mod cli;
mod config;
mod daemon;
mod db;
mod http;
mod operations;
mod policy;
mod simulator;
mod telemetry;
mod tls;
mod woonoow;
mod words;

fn main() -> std::process::ExitCode {
    cli::run()
}

//! Keeps a SaaS backend's view of WooNooW licenses true. `docs/architecture.md` is the map.

mod actors;
mod checking;
mod cli;
mod config;
mod daemon;
mod db;
mod http;
mod model;
mod operations;
mod sandbox;
mod telemetry;
mod time;
mod tls;
mod woonoow;

fn main() -> std::process::ExitCode {
    cli::run()
}

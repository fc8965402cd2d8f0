//! Keeps a SaaS backend's view of WooNooW licenses true. `docs/architecture.md` is the map.

mod actors;
mod checking;
mod cli;
mod cluster;
mod config;
mod daemon;
mod db;
mod duration;
mod http;
mod model;
mod operations;
mod shop;
mod simulator;
mod telemetry;
mod time;
mod tls;
mod woonoow;
mod words;

fn main() -> std::process::ExitCode {
    cli::run()
}

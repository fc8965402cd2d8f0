//! entitled tells a SaaS backend which of its customers have a valid WooNooW license. `docs/architecture.md` explains
//! how the code is organized.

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

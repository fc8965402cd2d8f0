//! An installation to measure, and the tools that put load on it.

pub mod deliveries;
pub mod drain;
pub mod fill;
pub mod load;
pub mod nginx;
pub mod peer;

use crate::support::instance::Instance;
use crate::support::postgres::Postgres;
use crate::support::world::World;
use nginx::Nginx;
use serde_json::Value;

pub const POSTGRES_SETTINGS: [&str; 6] = [
    "fsync = on",
    "synchronous_commit = on",
    "shared_buffers = 2GB",
    "max_wal_size = 8GB",
    "maintenance_work_mem = 512MB",
    "max_connections = 200",
];

pub struct Rig {
    pub world: World,
    pub nginx: Nginx,
}

impl Rig {
    /// A migrated database and the store `shop`, which answers at once and has no limit on calls.
    pub fn new() -> Self {
        Self::with_settings("")
    }

    pub fn with_settings(more: &str) -> Self {
        let settings = format!("listen_addresses = ''\n{}\n{more}", POSTGRES_SETTINGS.join("\n"));
        let world = World::on(Postgres::start_on(5432, &settings));
        // The defaults, but for settles, which would add calls to a count of revalidations.
        world.configure("checks = { backoff_base = false, timeout = false }");
        let rig = Self { nginx: Nginx::start(&world), world };
        rig.add_stores(["shop".to_owned()], &rig.nginx.healthy_url);
        rig.world.cli("migrate");
        rig
    }

    pub fn add_stores(&self, ids: impl IntoIterator<Item = String>, url: &str) {
        let settings = format!(
            "validate_url = '{url}'\nca_file = '{}'\nsecret_files = ['shop.secret']\nconcurrency = 64\n\
             calls_per_second = 1000000\nburst = 1000000\nclient_domain = 'app.example.com'\ninstallation_id = 'install-1'",
            nginx::AUTHORITY_FILE
        );
        self.world.configure(&String::from_iter(ids.into_iter().map(|id| format!("[stores.{id}]\n{settings}\n"))));
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> f64 {
        self.world.sql(sql).parse().unwrap()
    }

    /// `rows` is what follows `FROM`.
    #[track_caller]
    pub fn count(&self, rows: &str) -> u64 {
        self.number(&format!("SELECT count(*) FROM {rows}")) as u64
    }
}

/// `action` is `pause` or `resume`. Through the API, so that the daemon hears of it without a poll.
pub fn tell_shop(daemon: &Instance, action: &str) {
    let (status, body) = daemon.call(&format!("POST /v1/stores/shop/{action}"), Value::Null);
    assert!(status < 300, "{action}: {status} {body}");
}

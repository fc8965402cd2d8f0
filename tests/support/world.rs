//! One installation: a directory with its configuration, a Postgres, and the store `shop`.

use super::instance::Instance;
use super::postgres::Postgres;
use super::store::Store;
use super::{eventually_eq, install_tls_provider};
use serde_json::Value;
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;
use toml::Table;

pub const SECRET: &str = "marked-secret-5f2b9c7e1d";
pub const ADMIN_TOKEN: &str = "marked-admin-token-8a41c3";
pub const READ_TOKEN: &str = "marked-read-token-6d07e9";

/// Quick retries and no limit on calls. No settle comes unless a test shortens it.
const SETTINGS: &str = r#"
webhooks.listen = "127.0.0.1:0"
api = { listen = "127.0.0.1:0", admin_token_file = "admin.token", read_token_file = "read.token" }
checks = { backoff_base = "100ms", settle = "1h", timeout = "60s" }
log.format = "json"
"#;

pub struct World {
    pub directory: TempDir,
    pub postgres: Postgres,
    pub store: Store,
}

pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The key that `World::import` gives the license with this id.
pub fn key(license_id: impl std::fmt::Display) -> String {
    format!("KEY-{license_id}-ABCDEF")
}

/// The binary, untouched by this environment.
pub fn entitled() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_entitled"));
    command.env_remove("DATABASE_URL").env_remove("ENTITLED_CONFIG").env_remove("CREDENTIALS_DIRECTORY");
    command
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn failed(&self, code: i32, saying: &str) {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        assert!(self.err.contains(saying) || self.out.contains(saying), "no {saying:?} in: {}{}", self.out, self.err);
    }
}

impl World {
    pub fn new() -> Self {
        Self::on(Postgres::start())
    }

    pub fn on(postgres: Postgres) -> Self {
        install_tls_provider();
        let world = Self { directory: tempfile::tempdir().unwrap(), postgres, store: Store::start() };
        for (name, text) in [
            ("entitled.toml", SETTINGS),
            ("shop.secret", SECRET),
            ("admin.token", ADMIN_TOKEN),
            ("read.token", READ_TOKEN),
        ] {
            world.write(name, text);
        }
        world.configure(&format!("database.url = '{}'", world.postgres.url()));
        world.add_store("shop", &world.store);
        world
    }

    pub fn add_store(&self, id: &str, store: &Store) {
        self.write(&format!("{id}.pem"), &store.server.authority);
        self.configure(&format!(
            "[stores.{id}]\nvalidate_url = '{}'\nca_file = '{id}.pem'\nsecret_files = ['shop.secret']\n\
             client_domain = 'app.example.com'\ninstallation_id = 'install-1'\ncalls_per_second = 100000\nburst = 100000",
            store.server.validate_url
        ));
    }

    /// The data that the release with this schema wrote.
    pub fn load_fixture(&self, schema: u32) {
        let dump = format!("{}/tests/fixtures/schema-{schema}.sql", env!("CARGO_MANIFEST_DIR"));
        let mut psql = Command::new(super::postgres::program("psql"));
        run(psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f", &dump, &self.postgres.url()]), "").succeeded();
    }

    /// The token is `token-of-NAME`.
    pub fn add_token(&self, name: &str, role: &str) {
        self.write(&format!("{name}.token"), format!("token-of-{name}"));
        self.configure(&format!("api.tokens.{name} = {{ file = '{name}.token', role = '{role}' }}"));
    }

    /// The role has the rights that the manual grants it.
    pub fn add_nagios_role(&self) {
        self.sql(super::manual::examples(include_str!("../../docs/metrics.md"), "Nagios", "sql")[0]);
    }

    pub fn connect_as(&self, role: &str) {
        let url = self.postgres.url().replace("user=entitled", &format!("user={role}"));
        self.configure(&format!("database.url = '{url}'"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Merges TOML into the configuration. A value of `false` takes the key out.
    pub fn configure(&self, settings: &str) {
        fn merge(into: &mut Table, from: Table) {
            for (name, value) in from {
                match (into.get_mut(&name), value) {
                    (Some(toml::Value::Table(inner)), toml::Value::Table(more)) => merge(inner, more),
                    (_, toml::Value::Boolean(false)) => drop(into.remove(&name)),
                    (_, value) => drop(into.insert(name, value)),
                }
            }
        }
        let mut config: Table = fs::read_to_string(self.path("entitled.toml")).unwrap().parse().unwrap();
        merge(&mut config, settings.parse().unwrap());
        self.write("entitled.toml", config.to_string());
    }

    pub fn command(&self) -> Command {
        let mut command = entitled();
        command.env("ENTITLED_CONFIG", self.path("entitled.toml")).current_dir(self.directory.path());
        command
    }

    pub fn serve(&self) -> Instance {
        Instance::start(self.command())
    }

    /// `words` are split at spaces.
    pub fn try_cli(&self, words: &str, input: impl AsRef<[u8]>) -> Outcome {
        run(self.command().args(words.split(' ')), input)
    }

    #[track_caller]
    pub fn cli(&self, words: &str) -> String {
        self.try_cli(words, "").succeeded()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{words} --json"))).unwrap()
    }

    /// Makes licenses active in the store and imports them, each with its subscription. In an
    /// empty world, licenses 1, 2, 3 get our ids 1, 2, 3.
    pub fn import(&self, licenses: impl IntoIterator<Item = (i64, i64)>) {
        let mut file = String::from("license_key,license_id,subscription_id\n");
        for (license, subscription) in licenses {
            self.store.set(&key(license), "active");
            file += &format!("{},{license},{subscription}\n", key(license));
        }
        self.try_cli("license import --store shop -", file).succeeded();
    }

    /// Serves `count` verified licenses, each in the subscription `100 + license_id`, with no call on record.
    pub fn serve_licenses(&self, count: i64) -> Instance {
        self.import((1..=count).map(|license| (license, 100 + license)));
        self.serve_verified()
    }

    pub fn serve_verified(&self) -> Instance {
        let instance = self.serve();
        self.await_sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'unverified'", "0");
        self.await_sql("SELECT count(retry_wanted_at) FROM entitled.stores", "0");
        self.await_quiet();
        self.store.forget_calls();
        instance
    }

    /// A start cuts every backoff short, and must have done so before a test begins an outage. It also forgets the
    /// rate that was learned, which shows when it has.
    pub fn serve_another(&self) -> Instance {
        self.sql("UPDATE entitled.stores SET rate = 1e9, rate_at = now()");
        let instance = self.serve();
        self.await_sql("SELECT count(rate) + count(retry_wanted_at) FROM entitled.stores", "0");
        instance
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.postgres.query(sql)
    }

    #[track_caller]
    pub fn await_sql(&self, sql: &str, expected: &str) {
        eventually_eq(|| self.sql(sql), expected);
    }

    #[track_caller]
    pub fn await_quiet(&self) {
        self.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status IN ('pending', 'processing')", "0");
    }

    /// `entitled|reason` from the view, as in `t|valid`.
    pub fn state(&self, license_id: i64) -> String {
        self.sql(&format!(
            "SELECT entitled, reason FROM entitled.entitlements WHERE store = 'shop' AND license_id = {license_id}"
        ))
    }

    #[track_caller]
    pub fn await_state(&self, license_id: i64, expected: &str) {
        eventually_eq(|| self.state(license_id), expected);
    }

    /// `status|attempts` from the inbox, as in `done|0`.
    pub fn event(&self, event_id: &str) -> String {
        self.sql(&format!("SELECT status, attempts FROM entitled.webhook_inbox WHERE event_id = '{event_id}'"))
    }

    #[track_caller]
    pub fn await_event(&self, event_id: &str, expected: &str) {
        eventually_eq(|| self.event(event_id), expected);
    }

    /// Waits until every webhook is recorded on its licenses, where the schedule sees it.
    #[track_caller]
    pub fn await_webhooks_recorded(&self) {
        self.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE NOT recorded_on_licenses", "0");
    }

    /// Waits until every change is in the feed and the history.
    #[track_caller]
    pub fn await_published(&self) {
        self.await_sql("SELECT count(*) FROM entitled.change_log WHERE cursor IS NULL", "0");
    }

    /// Imports licenses 1 to `count` by their keys alone, all active in the store.
    pub fn import_keys_alone(&self, count: i64) {
        (1..=count).for_each(|license| self.store.set(&key(license), "active"));
        let keys = String::from_iter((1..=count).map(|license| key(license) + "\n"));
        self.try_cli("license import -", format!("key\n{keys}")).succeeded();
    }

    /// Moves all that is recorded about the licenses into the past, in place of waiting for so long.
    pub fn let_pass(&self, time: &str) {
        let earlier = |columns: &str| {
            Vec::from_iter(columns.split(' ').map(|name| format!("{name} = {name} - interval '{time}'"))).join(", ")
        };
        let facts = earlier(
            "verified_at owed_since webhook_at pasted_at unmapped_at denied_since first_denied_at failing_since failed_at \
             retry_at refused_at reviewed_at changed_at excused_until",
        );
        let rounds = earlier("license_event_at subscription_event_at round_began_at rests_until due_at");
        self.sql(&format!("UPDATE entitled.access SET {facts}; UPDATE entitled.unmapped_events SET {rounds}"));
    }

    /// Waits until every check that is due has been made.
    #[track_caller]
    pub fn await_idle(&self) {
        self.await_sql(
            "SELECT (SELECT count(*) FROM entitled.access WHERE review_at <= now())
                 + (SELECT count(*) FROM entitled.unmapped_events WHERE due_at <= now() OR NOT recorded_on_licenses)
                 + (SELECT count(*) FROM entitled.webhook_inbox WHERE status IN ('pending', 'processing') OR NOT recorded_on_licenses)",
            "0",
        );
    }

    #[track_caller]
    pub fn await_down(&self, down: bool) {
        self.await_sql(
            "SELECT down_since IS NOT NULL FROM entitled.stores WHERE store = 'shop'",
            if down { "t" } else { "f" },
        );
    }

    /// Brings every license's next sweep to now, in place of waiting for it.
    pub fn sweep_now(&self) {
        self.sql("UPDATE entitled.access SET owed_since = now()");
    }
}

//! A cluster for one test, which may crash it.

use super::{eventually, process::output, signal};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use postgres::{Client, NoTls, SimpleQueryMessage};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use tempfile::TempDir;

pub struct Postgres {
    directory: TempDir,
    pub port: u16,
    server: Mutex<Option<Child>>,
    client: Mutex<Option<Client>>,
}

/// A program in the directory `ENTITLED_TEST_POSTGRES`, or else of the newest Postgres, which Debian keeps off PATH.
pub fn program(name: &str) -> PathBuf {
    if let Some(directory) = std::env::var_os("ENTITLED_TEST_POSTGRES") {
        return Path::new(&directory).join(name);
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// Postgres and PgBouncer refuse to run as root.
fn server_user() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("postgres").unwrap().expect("a user named postgres"))
}

pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir("/").stdin(Stdio::null());
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

pub fn give_to_server(path: &Path) {
    std::os::unix::fs::chown(path, server_user().map(|user| user.uid.as_raw()), None).unwrap();
}

/// Copying it takes a tenth of the time that `initdb` does.
static EMPTY_CLUSTER: LazyLock<PathBuf> = LazyLock::new(|| {
    let version = output(Command::new(program("initdb")).arg("--version")).replace(|c: char| !c.is_alphanumeric(), "");
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{version}-{}", Uid::effective()));
    if !kept.exists() {
        let (made, draft) = (tempfile::tempdir().unwrap(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        give_to_server(made.path());
        // Skips only initdb's own final flush; the server runs with fsync on.
        let options = ["-U", "entitled", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        output(unprivileged(program("initdb")).arg(made.path().join("data")).args(options));
        output(Command::new("mv").arg(made.path().join("data")).arg(draft.path()));
        // This fails if another test program has been quicker, whose cluster is as good.
        fs::rename(draft.path().join("data"), &kept).ok();
    }
    kept
});

impl Postgres {
    pub fn start() -> Self {
        Self::start_on(5432, "listen_addresses = ''")
    }

    /// Its clock, and no other, follows `set_clock`.
    pub fn start_with_a_clock() -> Self {
        let postgres = Self::start();
        postgres.crash();
        fs::write(postgres.directory().join("clock"), "+0").unwrap();
        postgres.restart();
        postgres
    }

    /// `offset` is in seconds from the real time, with its sign.
    pub fn set_clock(&self, offset: &str) {
        self.write_clock(offset);
        let seconds: f64 = self.query("SELECT extract(epoch FROM now())").parse().unwrap();
        let real = jiff::Timestamp::now().as_second() as f64;
        assert!((seconds - real - offset.parse::<f64>().unwrap()).abs() < 5.0, "libfaketime is not at work");
    }

    /// The clock runs at `speed` times the real one, counted from the server's start, and is `ahead` of that.
    pub fn set_slow_clock(&self, ahead: Duration, speed: f64) {
        self.write_clock(&format!("+{} x{speed}", ahead.as_secs_f64()));
    }

    /// The file is replaced in one step, because Postgres reads it whenever it asks for the time.
    fn write_clock(&self, setting: &str) {
        fs::write(self.directory().join("clock.new"), setting).unwrap();
        fs::rename(self.directory().join("clock.new"), self.directory().join("clock")).unwrap();
    }

    /// `settings` are lines for `postgresql.conf`.
    pub fn start_on(port: u16, settings: &str) -> Self {
        Self::start_in(&std::env::temp_dir(), port, settings)
    }

    pub fn start_in(parent: &Path, port: u16, settings: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("entitled-pg-").tempdir_in(parent).unwrap();
        give_to_server(directory.path());
        let data = directory.path().join("data");
        output(Command::new("cp").arg("-a").arg(&*EMPTY_CLUSTER).arg(&data));
        let mut file = File::options().append(true).open(data.join("postgresql.conf")).unwrap();
        writeln!(file, "port = {port}\nunix_socket_directories = '{}'\n{settings}", directory.path().display())
            .unwrap();

        let postgres = Self { directory, port, server: Mutex::default(), client: Mutex::default() };
        postgres.restart();
        postgres
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.directory().join(format!(".s.PGSQL.{}", self.port))
    }

    pub fn url(&self) -> String {
        format!("postgres:///postgres?user=entitled&host={}&port={}", self.directory().display(), self.port)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory().join("log")).unwrap()
    }

    pub fn restart(&self) {
        let log = File::options().create(true).append(true).open(self.directory().join("log")).unwrap();
        let (mut server, clock) = (unprivileged(program("postgres")), self.directory().join("clock"));
        if clock.exists() {
            server.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketime.so.1").env("FAKETIME_TIMESTAMP_FILE", clock);
            server.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        let server = server.arg("-D").arg(self.directory().join("data")).stderr(log).spawn();
        *self.server.lock().unwrap() = Some(server.unwrap());
        eventually("Postgres starts", || Client::connect(&self.url(), NoTls).is_ok());
    }

    /// As `pg_ctl stop -m immediate`: no checkpoint, and what was not flushed is lost.
    pub fn crash(&self) {
        if let Some(mut server) = self.server.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take() {
            signal(&server, Signal::SIGQUIT);
            server.wait().unwrap();
        }
        self.disconnect();
    }

    /// Closes the test's own connection.
    pub fn disconnect(&self) {
        self.client.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.url(), NoTls).unwrap()
    }

    /// A transaction that has run this, and keeps its locks until it is committed or dropped.
    #[must_use]
    #[track_caller]
    pub fn hold(&self, sql: &str) -> Client {
        let mut holder = self.connect();
        holder.batch_execute(&format!("BEGIN; {sql}")).unwrap();
        holder
    }

    /// How many statements that are `LIKE` this pattern wait on a lock.
    pub fn blocked(&self, pattern: &str) -> usize {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        self.query(&format!("{waiting} AND query LIKE '{pattern}'")).parse().unwrap()
    }

    /// The result as `psql -At` prints it: cells joined by `|`, rows by line breaks.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let result = self.client.lock().unwrap().get_or_insert_with(|| self.connect()).simple_query(sql);
        let rows =
            result.unwrap_or_else(|error| panic!("{sql}: {error:?}")).into_iter().filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => {
                    Some(Vec::from_iter((0..row.len()).map(|cell| row.get(cell).unwrap_or(""))).join("|"))
                }
                _ => None,
            });
        Vec::from_iter(rows).join("\n")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

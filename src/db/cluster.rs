//! Starts and stops the embedded Postgres: a private cluster that keeps its data on disk, and that is run with the
//! Postgres programs installed on this machine.
//!
//! Any number of entitled processes share the cluster. A process that finds the cluster stopped starts it, and the last
//! process to leave stops it.
//!
//! Postgres listens only on a socket inside the cluster's directory. This process opens that directory, and gives
//! Postgres the path `/proc/self/fd/N` of the open descriptor instead of the real path. A socket's path has a length
//! limit, and the `/proc` path is always short enough. The `/proc` path also lets the `postgres` user reach the
//! directory when only root may enter the parent directory.

use crate::config::{Database, Server};
use crate::db::DbError;
use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use std::fs::{self, DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

const ROLE: &str = "entitled";
const DATABASE: &str = "postgres";
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_STARTS: u32 = 6;
const BETWEEN_STARTS: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(10);
/// The settings that Postgres is started with. `log_error_verbosity=terse` leaves each error's detail line out of the
/// log, because that line can quote a table row that holds a license key.
const SETTINGS: [&str; 3] = ["listen_addresses=", "port=5432", "log_error_verbosity=terse"];

pub struct Cluster {
    embedded_dir: PathBuf,
    /// The cluster's directory. Every process that uses the cluster holds a shared lock on this directory. A process
    /// that leaves tries to lock the directory exclusively, which succeeds only if no other process still uses the
    /// cluster.
    data: File,
}

/// Returns the server to connect to, without connecting to it. If the database is embedded, the cluster is started if
/// need be, and its `Cluster` is returned too.
pub fn reach(database: &Database) -> Result<(Server, Option<Cluster>)> {
    match database {
        Database::Server(server) => Ok(((**server).clone(), None)),
        Database::Embedded(directory) => Cluster::join(directory).map(|cluster| (cluster.server(), Some(cluster))),
    }
}

impl Cluster {
    fn join(embedded_dir: &Path) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(embedded_dir)
            .with_context(|| format!("cannot create {}", embedded_dir.display()))?;
        let _lock = lock_exclusively(embedded_dir)?;
        let path = embedded_dir.join("cluster");
        if !path.exists() {
            initialise(embedded_dir, &path)?;
        }
        let data = File::open(&path)
            .with_context(|| format!("cannot open {}; run as its owner or as root", path.display()))?;
        data.lock_shared()?;
        let cluster = Self { embedded_dir: embedded_dir.to_owned(), data };
        cluster.start_if_stopped()?;
        Ok(cluster)
    }

    fn server(&self) -> Server {
        Server::on_socket(&by_descriptor(&self.data), ROLE, DATABASE)
    }

    pub fn restart_if_stopped(&self) -> Result<()> {
        let _lock = lock_exclusively(&self.embedded_dir)?;
        self.start_if_stopped()
    }

    fn start_if_stopped(&self) -> Result<()> {
        let (deadline, mut starts, mut child) = (Instant::now() + PATIENCE, 0, None::<Child>);
        while !(self.listening() && self.pid_file_line(7).as_deref() == Some("ready")) {
            let stopped = !self.listening() && child.as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None)));
            if Instant::now() > deadline || stopped && starts == MAX_STARTS {
                let cause = format!("the embedded Postgres did not start; {} says why", self.log_path().display());
                return Err(DbError::Unavailable(cause).into());
            }
            if stopped {
                // Start Postgres, and wait a little longer before each further try. A start can fail merely because the
                // previous Postgres server is still shutting down.
                thread::sleep(BETWEEN_STARTS * starts);
                (child, starts) = (Some(self.spawn()?), starts + 1);
            }
            thread::sleep(POLL);
        }
        // Reap the Postgres process when it exits. Otherwise its pid would live on as a zombie, and the next Postgres
        // to start could take that pid for a server that is still running.
        child.map(|mut child| thread::spawn(move || child.wait()));
        Ok(())
    }

    fn spawn(&self) -> Result<Child> {
        let directory = self.embedded_dir.join("cluster");
        let version = fs::read_to_string(directory.join("PG_VERSION")).context("the cluster has no PG_VERSION")?;
        let (mut postgres, inherited) = program("postgres", Some(version.trim()), &directory)?;
        let log = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(self.log_path())?;
        std::os::unix::fs::fchown(&log, Some(fs::metadata(&self.embedded_dir)?.uid()), None)?;
        postgres.arg("-k").arg(by_descriptor(&inherited)).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        // Postgres gets its own process group, so that Ctrl-C reaches only the daemon. The daemon still needs Postgres
        // to finish its work while it shuts down.
        Ok(postgres.stdout(Stdio::null()).stderr(log).process_group(0).spawn()?)
    }

    fn log_path(&self) -> PathBuf {
        self.embedded_dir.join("postgres.log")
    }

    fn listening(&self) -> bool {
        UnixStream::connect(by_descriptor(&self.data).join(".s.PGSQL.5432")).is_ok()
    }

    fn pid_file_line(&self, index: usize) -> Option<String> {
        let text = fs::read_to_string(by_descriptor(&self.data).join("postmaster.pid")).ok()?;
        text.lines().nth(index).map(|line| line.trim().to_owned())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let Ok(_lock) = lock_exclusively(&self.embedded_dir) else { return };
        let last_user = self.data.try_lock().is_ok() && self.listening();
        if let Some(pid) = self.pid_file_line(0).and_then(|pid| pid.parse().ok()).filter(|&pid| last_user && pid > 1) {
            let deadline = Instant::now() + PATIENCE;
            let stopping = kill(Pid::from_raw(pid), Signal::SIGINT).is_ok();
            while stopping && self.pid_file_line(0).is_some() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
        // Unlock `data` now, while `_lock` still keeps other processes from leaving. Otherwise the next process to
        // leave could find `data` locked, conclude that this process still uses the cluster, and leave Postgres
        // running.
        self.data.unlock().ok();
    }
}

/// Locks `embedded_dir` until the returned file is dropped, so that only one process at a time creates, starts or stops
/// the cluster.
fn lock_exclusively(embedded_dir: &Path) -> Result<File> {
    let lock = File::open(embedded_dir)
        .with_context(|| format!("cannot open {}; run as its owner or as root", embedded_dir.display()))?;
    lock.lock()?;
    Ok(lock)
}

fn by_descriptor(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
}

/// Creates the cluster in a separate directory and then moves it into place, so that an interrupted start leaves no
/// half-made cluster.
fn initialise(embedded_dir: &Path, path: &Path) -> Result<()> {
    let draft = embedded_dir.join("cluster.new");
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    DirBuilder::new().mode(0o700).create(&draft)?;
    if Uid::effective().is_root() {
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        let user = user.context("Postgres refuses to run as root, and there is no user named postgres; create one")?;
        std::os::unix::fs::chown(&draft, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    let (mut initdb, _inherited) = program("initdb", None, &draft)?;
    let output = initdb.args(["--username", ROLE, "--auth", "trust", "--encoding", "UTF8", "--no-locale"]).output()?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    fs::rename(&draft, path)?;
    Ok(File::open(embedded_dir)?.sync_all()?)
}

/// Returns the command that runs a Postgres program on `directory`, and the directory's descriptor, which the program
/// inherits. If this process is root, the program runs as the directory's owner.
fn program(name: &str, version: Option<&str>, directory: &Path) -> Result<(Command, File)> {
    let inherited = File::open(directory)?;
    fcntl(&inherited, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut command = Command::new(find(name, version)?);
    command.env_clear().current_dir("/").stdin(Stdio::null()).arg("-D").arg(by_descriptor(&inherited));
    if Uid::effective().is_root() {
        let owner = inherited.metadata()?;
        command.uid(owner.uid()).gid(owner.gid());
    }
    Ok((command, inherited))
}

/// Returns the path of a Postgres program. Debian keeps these programs off PATH, in a directory for each major version,
/// so those directories are searched before PATH.
fn find(name: &str, version: Option<&str>) -> Result<PathBuf> {
    let installed = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path());
    let mut debian: Vec<_> = installed.filter(|path| version.is_none_or(|version| path.ends_with(version))).collect();
    debian.sort();
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = debian.into_iter().rev().map(|directory| directory.join("bin")).chain(env::split_paths(&path));
    directories.map(|directory| directory.join(name)).find(|program| program.is_file()).with_context(|| {
        let package = version.map_or("postgresql".to_owned(), |version| format!("postgresql-{version}"));
        format!("embedded_dir needs Postgres's {name}, which was not found; run `sudo apt-get install {package}`")
    })
}

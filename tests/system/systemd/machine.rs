//! A Debian with real systemd, booted in a container that has no network but its own loopback.

use crate::support::process::output;
use crate::support::world::{Outcome, run};
use crate::support::{eventually, signal};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tempfile::TempDir;

/// From the host's own mirror. The last step only downloads, so that the manual's commands do the installing.
const BOOTSTRAP: &str = r#"
    read -r mirror _ < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | sort -k 2)
    rm -rf "$1.new"
    debootstrap --variant=minbase --include=systemd-sysv,dbus "${1##*/}" "$1.new" "$mirror"
    echo 'APT::Install-Recommends "false";' > "$1.new/etc/apt/apt.conf.d/lean"
    chroot "$1.new" apt-get install -y -qq --download-only postgresql nginx-light ca-certificates tzdata bsd-mailx curl jq
    mv "$1.new" "$1"
"#;

/// `--keep-unit` gives every container the same cgroup, in which one systemd would kill and remove another's units.
static CGROUP: Mutex<()> = Mutex::new(());

pub struct Machine {
    container: Child,
    init: String,
    directory: TempDir,
    _cgroup: MutexGuard<'static, ()>,
}

impl Machine {
    /// Also moves this thread, and those that it starts from now on, into the machine's network.
    pub fn boot(suite: &str) -> Self {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let image = scratch.join(suite);
        if !image.exists() {
            output(Command::new("bash").args(["-euc", BOOTSTRAP, "bootstrap"]).arg(&image));
        }
        let directory = tempfile::tempdir_in(scratch).unwrap();
        let root = directory.path().join("root");
        output(Command::new("cp").arg("-a").args([&image, &root]));
        let _cgroup = CGROUP.lock().unwrap_or_else(PoisonError::into_inner);
        let container = Command::new("systemd-nspawn")
            .args(["--register=no", "--keep-unit", "--private-network", "--console=pipe", "--quiet", "--boot", "-D"])
            .arg(&root)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn();
        let mut machine =
            Self { container: container.expect("systemd-nspawn"), init: String::new(), directory, _cgroup };
        let children = format!("/proc/{0}/task/{0}/children", machine.container.id());
        eventually("systemd boots", || {
            assert_eq!(machine.container.try_wait().unwrap(), None, "systemd-nspawn ended; it needs root");
            machine.init = fs::read_to_string(&children).unwrap().trim().to_owned();
            // Until then, entering the process would give the host's files.
            fs::read_to_string(format!("/proc/{}/comm", machine.init)).is_ok_and(|name| name == "systemd\n")
                && matches!(machine.try_shell("systemctl is-system-running").out.trim(), "running" | "degraded")
        });
        setns(File::open(format!("/proc/{}/ns/net", machine.init)).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
        machine
    }

    /// Where a path of the machine's is on the host.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.directory.path().join("root").join(inside.trim_start_matches('/'))
    }

    pub fn write(&self, inside: &str, text: &str) {
        let path = self.path(inside);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    /// A root shell in `/srv`.
    pub fn try_shell(&self, script: &str) -> Outcome {
        let mut shell = Command::new("nsenter");
        shell.args(["--all", "--target", &self.init, "bash", "-eo", "pipefail", "-c", &format!("cd /srv\n{script}")]);
        shell.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("DEBIAN_FRONTEND", "noninteractive");
        run(&mut shell, "")
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.try_shell(script).succeeded().trim().to_owned()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Ok(None) = self.container.try_wait() {
            if std::thread::panicking() {
                eprintln!("--- the end of the journal\n{}", self.try_shell("journalctl -n 40").out);
            }
            signal(&self.container, Signal::SIGTERM);
            self.container.wait().ok();
        }
    }
}

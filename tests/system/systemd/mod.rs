//! The package on a booted Debian, installed and run by the manual's own steps.

mod machine;

use crate::support::manual::examples;
use crate::support::process::output;
use crate::support::simulator::{Certificates, sign, webhook};
use crate::support::store::Store;
use crate::support::world::key;
use crate::support::{eventually, eventually_eq, http_client};
use machine::Machine;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

const CONFIG: &str = "/etc/entitled/entitled.toml";
const DIRECT: &str = "http://127.0.0.1:8080/webhooks/shop";
const THROUGH_NGINX: &str = "https://127.0.0.1/webhooks/shop";
const EVENT_FAILED: &str = "3f205c60c4f24660831cd71585f9e39e";
const RELOAD_FAILED: &str = "9d7d76c60c6e4d8daf0534dfeae2cd81";
const DATABASE_LOST: &str = "13a7730278f34c4c838fa03f8b84c5f3";

struct Server {
    store: Store,
    http: Client,
    machine: Machine,
}

fn steps(heading: &str) -> Vec<&'static str> {
    examples(include_str!("../../../docs/deployment.md"), heading, "sh")
}

/// Of the binary under test.
static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("entitled_test.deb");
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["deb", "--no-build", "--no-strip", "--compress-type", "gzip", "--fast", "--profile", profile]);
    output(cargo.arg("--output").arg(&package).current_dir(env!("CARGO_MANIFEST_DIR")));
    package
});

#[test]
fn the_package_runs_on_debian_12() {
    follow_the_manual("bookworm");
}

#[test]
fn the_package_runs_on_debian_13() {
    follow_the_manual("trixie");
}

/// Each stage needs the booted machine that the last one left.
fn follow_the_manual(suite: &str) {
    let server = Server::install(suite);
    server.processes_a_delivery();
    server.refuses_no_delivery_while(|| {
        server.machine.shell("systemctl restart entitled; systemctl reload entitled; systemctl restart entitled");
        server.machine.shell(steps("Upgrade")[0]);
    });
    server.rotates_a_secret();
    server.keeps_its_settings_when_a_reload_fails();
    server.tells_the_journal_of_a_failed_event();
    server.is_replaced_when_frozen_but_not_when_its_database_is_down();
    server.alerts_once_when_a_problem_begins_and_once_when_it_clears();
    server.follows_systemd_and_debian_policy();
    server.comes_back_from_a_backup();
    server.leaves_only_its_database_when_purged();
}

impl Server {
    fn install(suite: &str) -> Self {
        let (package, machine) = (&*PACKAGE, Machine::boot(suite));
        fs::copy(package, machine.path("/srv/entitled_test.deb")).unwrap();
        machine.shell(steps("Install")[1]);

        let store = Store::start();
        machine.write("/usr/local/share/ca-certificates/shop.crt", &store.server.authority);
        machine.shell("update-ca-certificates");
        let example_url = "https://shop.example/wp-json/woonoow/v1/licenses/validate";
        let doctor = machine.shell(&steps("Add a store")[0].replace(example_url, &store.server.validate_url));
        assert!(
            doctor.contains("TLS and route are good")
                && doctor.matches("warning").count() == 1
                && doctor.contains("no key has ever been valid"),
            "{doctor}"
        );

        let Certificates { authority, certificate, key } = Certificates::generate().unwrap();
        machine.write("/etc/ssl/hooks.example.com/fullchain.pem", &certificate);
        machine.write("/etc/ssl/hooks.example.com/privkey.pem", &key);
        machine.shell(steps("Put HTTPS in front")[0]);
        let authority = reqwest::Certificate::from_pem(authority.as_bytes()).unwrap();
        // A new connection for each delivery, as WordPress sends them.
        let http = http_client().tls_certs_only([authority]).pool_max_idle_per_host(0).build().unwrap();
        Self { store, http, machine }
    }

    fn secret(&self, name: &str) -> String {
        self.machine.shell(&format!("cat /etc/entitled/secrets/{name}.secret"))
    }

    fn deliver(&self, url: &str, secret: &str, event: &Value) -> u16 {
        let body = event.to_string();
        let request = self.http.post(url).header("X-Woonoow-Signature", sign(secret, body.as_bytes()));
        request.body(body).send().unwrap().status().as_u16()
    }

    fn renew(&self, secret: &str) -> u16 {
        self.deliver(DIRECT, secret, &webhook("license.renewed", json!({"license_id": 1})))
    }

    fn sql(&self, query: &str) -> String {
        self.machine.shell(&format!("psql -Atq entitled -c \"{query}\""))
    }

    fn property(&self, name: &str) -> String {
        self.machine.shell(&format!("systemctl show --value -p {name} entitled"))
    }

    fn journal_entry(&self, message_id: &str) -> Value {
        let newest = || self.machine.shell(&format!("journalctl -u entitled MESSAGE_ID={message_id} -n 1 -o json"));
        eventually("the entry is in the journal", || !newest().is_empty());
        serde_json::from_str(&newest()).unwrap()
    }

    fn processes_a_delivery(&self) {
        for id in [1, 2] {
            self.store.set(&key(id), "active");
            self.machine.shell(&format!("echo {} | entitled license add --license-id {id}", key(id)));
        }
        let reasons = || self.sql("SELECT string_agg(reason, ' ' ORDER BY id) FROM entitled.entitlements");
        eventually_eq(reasons, "valid valid");
        self.store.set(&key(2), "revoked");
        let event = webhook("license.revoked", json!({"license_id": 2}));
        assert_eq!(self.deliver(THROUGH_NGINX, &self.secret("shop"), &event), 200);
        eventually_eq(reasons, "valid denied");
        eventually("the status line is live", || self.property("StatusText").starts_with("Running: stores 1"));
        assert_eq!(self.machine.shell("journalctl -q -u entitled -p warning"), "");
        self.machine.shell("SUDO_USER=alice entitled license check 1");
        eventually_eq(|| self.machine.shell("journalctl -o cat ACTOR=alice"), "alice: check_requested license 1");
        self.machine.shell("systemd-analyze security --threshold=15 entitled");
        self.machine.shell("cd /usr/lib/systemd/system; systemd-analyze verify --man=no entitled*");
    }

    fn refuses_no_delivery_while(&self, disturb: impl FnOnce() + Send) {
        let stored = || self.sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook'");
        let (secret, before) = (self.secret("shop"), self.property("MainPID"));
        let sent = AtomicUsize::new(stored().parse().unwrap());
        thread::scope(|scope| {
            let disturbance = scope.spawn(disturb);
            thread::scope(|senders| {
                for _ in 0..4 {
                    senders.spawn(|| {
                        while !disturbance.is_finished() {
                            assert_eq!(self.renew(&secret), 200);
                            sent.fetch_add(1, SeqCst);
                        }
                    });
                }
            });
        });
        assert_ne!(self.property("MainPID"), before);
        assert_eq!(stored(), sent.into_inner().to_string());
    }

    fn rotates_a_secret(&self) {
        let (rotation, old) =
            (examples(include_str!("../../../docs/recipes.md"), "Rotate a secret", "sh"), self.secret("shop"));
        self.refuses_no_delivery_while(|| drop(self.machine.shell(rotation[0])));
        let new = self.secret("shop-next");
        assert_eq!((self.renew(&old), self.renew(&new)), (200, 200));
        self.machine.shell(rotation[1]);
        assert_eq!((self.renew(&old), self.renew(&new)), (401, 200));

        let tokens = || fs::read_to_string(self.machine.path("/etc/entitled/secrets/read.token")).unwrap();
        let old = tokens();
        self.machine.shell(rotation[2]);
        assert!(tokens() != old && tokens().lines().count() == 1);
    }

    fn keeps_its_settings_when_a_reload_fails(&self) {
        let (good, process) = (fs::read_to_string(self.machine.path(CONFIG)).unwrap(), self.property("MainPID"));
        self.machine.write(CONFIG, &format!("{good}calls_per_minute = 5\n"));
        assert_ne!(self.machine.try_shell("systemctl reload entitled").code, 0);
        assert!(self.journal_entry(RELOAD_FAILED)["CAUSE"].as_str().unwrap().contains("calls_per_minute"));
        assert_eq!(self.renew(&self.secret("shop")), 200);

        self.machine.write(CONFIG, &format!("{good}\n[checks]\nmax_attempts = 2\nbackoff_base = '100ms'\n"));
        self.machine.shell("systemctl reload entitled");
        assert_eq!(self.property("MainPID"), process);
    }

    fn tells_the_journal_of_a_failed_event(&self) {
        self.store.misbehave(|call| (call.key == key(2)).then(|| actix_web::HttpResponse::BadGateway().finish()));
        let event = webhook("license.renewed", json!({"license_id": 2}));
        assert_eq!(self.deliver(DIRECT, &self.secret("shop"), &event), 200);
        let id = event["event_id"].as_str().unwrap();
        let explained = || self.machine.shell(&format!("journalctl -x -p err MESSAGE_ID={EVENT_FAILED} EVENT_ID={id}"));
        eventually("the catalog explains it", || explained().contains(&format!("entitled event show {id}")));

        let entry = self.machine.shell(&format!("journalctl -o json MESSAGE_ID={EVENT_FAILED} EVENT_ID={id}"));
        let entry: Value = serde_json::from_str(&entry).unwrap();
        assert_eq!(["PRIORITY", "STORE", "LICENSE_ID", "ATTEMPT"].map(|name| &entry[name]), ["3", "shop", "2", "2"]);
        assert!(entry["CAUSE"].as_str().unwrap().starts_with("server error"));
        self.store.behave();
        assert!(self.machine.shell(&format!("entitled event show {id}")).contains("HTTP 502"));
    }

    fn is_replaced_when_frozen_but_not_when_its_database_is_down(&self) {
        self.machine.write("/etc/systemd/system/entitled.service.d/quick.conf", "[Service]\nWatchdogSec=5s\n");
        self.machine.shell("systemctl daemon-reload; systemctl restart entitled; systemctl stop postgresql");
        let process = self.property("MainPID");
        assert_eq!(self.journal_entry(DATABASE_LOST)["PRIORITY"], "3");
        eventually("the status line says so", || self.property("StatusText").starts_with("Refusing deliveries"));
        let fed_at = || self.property("WatchdogTimestampMonotonic").parse::<u64>().unwrap();
        let lost_at = fed_at();
        eventually("the watchdog is fed for longer than its limit", || fed_at() > lost_at + 6_000_000);
        assert_eq!(self.property("MainPID"), process);
        self.machine.shell("systemctl start postgresql");

        self.machine.shell(&format!("kill -STOP {process}"));
        eventually("it is replaced", || ![process.as_str(), "0"].contains(&self.property("MainPID").as_str()));
        assert!(self.machine.shell("journalctl -u entitled").contains("Watchdog timeout"));
        assert_eq!(self.renew(&self.secret("shop")), 200);
    }

    fn alerts_once_when_a_problem_begins_and_once_when_it_clears(&self) {
        let alerts = |language| examples(include_str!("../../../docs/monitoring.md"), "Get alerts", language);
        self.machine.shell(alerts("sh")[0]);
        let look_twice_after = |command: &str| {
            self.machine.shell(&format!("{command}; for _ in 1 2; do systemctl start entitled-status || true; done"));
        };
        let states =
            || self.machine.try_shell("cat /var/mail/* | sed -n 's/^Subject: ENTITLED \\(\\w*\\).*/\\1/p'").out;
        look_twice_after("true");
        look_twice_after("systemctl stop postgresql postgresql@*");
        eventually_eq(states, "CRITICAL\n");
        look_twice_after("systemctl start postgresql");
        eventually("the all-clear comes", || states().lines().count() > 1);
        assert!(matches!(&*states(), "CRITICAL\nOK\n" | "CRITICAL\nWARNING\n"), "{}", states());

        self.store.forget_calls();
        self.store.misbehave(|call| call.key.is_empty().then(|| actix_web::HttpResponse::Ok().finish()));
        self.machine
            .shell(&alerts("sh")[1].replace("https://chat.example/hooks/TOKEN", &self.store.server.validate_url));
        let posted = self.store.calls().into_iter().find(|call| call.key.is_empty()).unwrap();
        assert!(posted.body["text"].as_str().unwrap().starts_with("ENTITLED "));
        self.store.behave();
    }

    fn follows_systemd_and_debian_policy(&self) {
        // journald learns a unit's limit from this link.
        let burst = self.machine.shell("readlink /run/systemd/units/log-rate-limit-burst:entitled.service");
        assert_eq!(burst.trim(), "1000000");
        self.machine
            .write("/etc/systemd/system/entitled.socket.d/second.conf", "[Socket]\nListenStream=127.0.0.1:8090\n");
        self.machine.shell("systemctl daemon-reload; systemctl stop entitled.socket; systemctl start entitled");
        let event = webhook("license.renewed", json!({"license_id": 1}));
        assert_eq!(self.deliver(&DIRECT.replace("8080", "8090"), &self.secret("shop"), &event), 200);

        let secret = "/etc/entitled/secrets/shop.secret";
        self.machine.shell(&format!("mv {secret} /srv/linked; ln -s /srv/linked {secret}"));
        self.machine.try_shell("entitled serve --check").failed(78, "is a symbolic link");
        self.machine.shell(&format!("mv /srv/linked {secret}"));

        let process = self.property("MainPID");
        self.machine.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n");
        self.machine.shell(&format!("chmod +x /usr/sbin/policy-rc.d\n{}rm /usr/sbin/policy-rc.d", steps("Upgrade")[0]));
        assert_eq!(self.property("MainPID"), process);

        self.machine.shell("apt-get remove -y entitled; apt-get install -y ./entitled_*.deb");
        assert_eq!([self.property("UnitFileState"), self.property("ActiveState")], ["enabled", "active"]);
    }

    fn comes_back_from_a_backup(&self) {
        let backup = steps("Back up");
        self.machine.shell(backup[0]);
        self.machine.shell("entitled license remove 1");
        self.machine.shell("mv entitled.dump whole.dump; head -c -100 whole.dump > entitled.dump");
        self.machine.try_shell(backup[1]).failed(1, "the database is as it was");
        assert_eq!(self.property("ActiveState"), "inactive");
        self.machine.shell("mv whole.dump entitled.dump");
        self.machine.shell(backup[1]);
        assert_eq!(self.sql("SELECT entitled FROM entitled.entitlements WHERE id = 1"), "t");
        assert_eq!(self.renew(&self.secret("shop")), 200);
        self.machine.shell(crate::support::manual::blocks(include_str!("../../../docs/staging.md"))[0].1);
    }

    fn leaves_only_its_database_when_purged(&self) {
        self.machine.shell("apt-get purge -y entitled");
        assert_eq!(self.machine.shell("find /etc -name '*entitled*' ! -path '/etc/nginx/*' ! -name '*.d'"), "");
        assert!(self.http.post(DIRECT).send().is_err());
        assert_eq!(self.sql("SELECT count(*) FROM entitled.entitlements"), "2");
    }
}

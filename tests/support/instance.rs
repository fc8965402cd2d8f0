//! A running `entitled serve`, and the requests that a store or a backend makes of it.

use super::replies::Reply;
use super::simulator::{sign, webhook};
use super::world::{ADMIN_TOKEN, SECRET};
use super::{eventually, http_client, signal};
use nix::sys::signal::Signal;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use std::fs;
use std::process::{Child, Command, ExitStatus};
use tempfile::NamedTempFile;

pub struct Instance {
    pub process: Child,
    /// Addresses, as `host:port`.
    pub webhooks: String,
    pub api: String,
    pub http: Client,
    log: NamedTempFile,
}

impl Instance {
    /// The command's configuration must log JSON.
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let process = command.arg("serve").stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut instance =
            Self { process, webhooks: String::new(), api: String::new(), http: http_client().build().unwrap(), log };
        eventually("it listens", || {
            assert_eq!(instance.process.try_wait().unwrap(), None, "serve ended");
            let Some(entry) = instance.logged("is listening").pop() else { return false };
            (instance.webhooks, instance.api) =
                (entry["webhooks"].as_str().unwrap().into(), entry["api"].as_str().unwrap().into());
            true
        });
        instance
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// The entries whose message has this text.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let log = self.log();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["message"].as_str().is_some_and(|message| message.contains(text))).collect()
    }

    pub fn signal(&self, which: Signal) {
        signal(&self.process, which);
    }

    pub fn reload(&self) {
        let reloads = || self.logged("reload").len();
        let before = reloads();
        self.signal(Signal::SIGHUP);
        eventually("it reloads", || reloads() > before);
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.ended()
    }

    pub fn ended(&mut self) -> ExitStatus {
        eventually("it ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }

    pub fn signed(&self, store: &str, secret: &str, body: &str) -> RequestBuilder {
        let request = self.http.post(format!("http://{}/webhooks/{store}", self.webhooks));
        request.header("X-Woonoow-Signature", sign(secret, body.as_bytes())).body(body.to_owned())
    }

    /// Returns the status.
    pub fn deliver(&self, store: &str, event: &Value) -> u16 {
        let request = self
            .signed(store, SECRET, &event.to_string())
            .header("X-Woonoow-Event-Id", event["event_id"].as_str().unwrap());
        request.send().unwrap().status().as_u16()
    }

    /// Delivers a new event from the store `shop`, and returns its id.
    #[track_caller]
    pub fn notify(&self, event: &str, data: Value) -> String {
        let event = webhook(event, data);
        assert_eq!(self.deliver("shop", &event), 200);
        event["event_id"].as_str().unwrap().to_owned()
    }

    /// A request such as `GET /v1/licenses`, with no token yet.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.http.request(method.parse().unwrap(), format!("http://{}{path}", self.api))
    }

    /// As an admin. A null body is not sent, and an empty reply reads as null.
    pub fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let request = self.request(line).bearer_auth(ADMIN_TOKEN);
        if body.is_null() { request } else { request.json(&body) }.reply()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(&format!("GET {path}"), Value::Null);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub fn status_of(&self, path: &str) -> u16 {
        self.request(&format!("GET {path}")).send().unwrap().status().as_u16()
    }

    pub fn metrics(&self) -> String {
        self.request("GET /metrics").send().unwrap().text().unwrap()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let tail = Vec::from_iter(log.lines().rev().take(30));
            eprintln!("--- the end of the daemon's log\n{}", Vec::from_iter(tail.into_iter().rev()).join("\n"));
        }
    }
}

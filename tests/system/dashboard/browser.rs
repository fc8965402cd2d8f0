//! Headless Chromium, driven over WebDriver's HTTP protocol.

use crate::support::{eventually, free_port, http_client};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Child,
    http: Client,
    /// The session's address at the driver.
    session: String,
    site: String,
    profile: TempDir,
}

impl Browser {
    pub fn start(site: &str) -> Self {
        let port = free_port();
        let driver = Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn();
        let mut browser = Self {
            driver: driver.expect("chromedriver is on PATH"),
            http: http_client().build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            site: format!("http://{site}"),
            profile: tempfile::tempdir().unwrap(),
        };
        eventually("chromedriver listens", || {
            browser.http.get(format!("http://127.0.0.1:{port}/status")).send().is_ok()
        });
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars";
        let mut flags = Vec::from_iter(quiet.split(' ').map(str::to_owned));
        flags.push(format!("--user-data-dir={}", browser.profile.path().display()));
        // Chromium does not start as root with its sandbox on.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn try_command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self.http.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let (succeeded, value) = (response.status().is_success(), response.json::<Value>().unwrap()["value"].take());
        if succeeded { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        self.try_command(path, body).unwrap()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.command("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, path: &str) {
        self.command("/url", json!({"url": format!("{}{path}", self.site)}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits for it, since a page may still be loading or refreshing.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let script =
            json!({"script": "return document.querySelector(arguments[0])?.innerText ?? ''", "args": [selector]});
        eventually(&format!("{selector} shows {text:?}"), || {
            self.try_command("/execute/sync", script.clone()).is_ok_and(|shown| shown.as_str().unwrap().contains(text))
        });
    }

    /// Clicks the first link or button that has this text.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let which = json!({"using": "xpath", "value": format!("//*[self::a or self::button][contains(., '{text}')]")});
        eventually(&format!("{text:?} is clicked"), || {
            let click = |found: Value| {
                self.try_command(&format!("/element/{}/click", found[ELEMENT].as_str().unwrap()), json!({}))
            };
            self.try_command("/element", which.clone()).and_then(click).is_ok()
        });
    }

    /// With a pause that lets the first click's request leave.
    pub fn click_twice(&self, text: &str) {
        let button = format!(
            "[...document.querySelectorAll('button')].find((button) => button.innerText.includes({}))",
            json!(text)
        );
        self.evaluate(&format!("[0, 200].map((pause) => setTimeout(() => {button}.click(), pause))"));
    }

    pub fn back(&self) {
        self.command("/back", json!({}));
    }

    /// By the keyboard alone.
    #[track_caller]
    pub fn fill(&self, selector: &str, keys: &str) {
        self.tab_to(selector);
        self.press(keys);
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.command(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    #[track_caller]
    fn tab_to(&self, selector: &str) {
        let arrived = || self.evaluate(&format!("document.activeElement.matches({})", json!(selector))) == true;
        let reached = (0..80).any(|_| {
            arrived() || {
                self.press(TAB);
                false
            }
        });
        assert!(reached, "the keyboard cannot reach {selector}");
    }

    pub fn emulate(&self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 720, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    pub fn move_to(&self, zone: &str) {
        self.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": zone}));
    }

    /// Does this in a new tab, and comes back to the present one.
    pub fn in_another_tab(&self, work: impl FnOnce()) {
        let present = self.http.get(format!("{}/window", self.session)).send().unwrap().json::<Value>().unwrap();
        let new = self.command("/window/new", json!({"type": "tab"}));
        self.command("/window", json!({"handle": new["handle"]}));
        work();
        self.command("/window", json!({"handle": present["value"]}));
    }

    /// The whole page, as a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let shot = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let mut decode = Command::new("base64");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, shot["data"].as_str().unwrap()).unwrap();
        decode.arg("--decode").arg(file.path()).output().unwrap().stdout
    }

    /// Script errors, failed loads and breaches of the content security policy, since the last call.
    pub fn errors(&self) -> Value {
        self.command("/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.http.delete(&self.session).send().ok();
        self.driver.kill().ok();
        self.driver.wait().ok();
    }
}

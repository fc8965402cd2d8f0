//! Webhooks signed ahead of time for wrk to send, each of them once.

use super::Rig;
use super::load::{self, Load};
use crate::support::simulator::{sign, webhook};
use crate::support::world::SECRET;
use serde_json::{Value, json};
use std::io::{BufWriter, Write};
use tempfile::NamedTempFile;

const MOST_PER_SECOND: u64 = 100_000;
/// Bodies are padded to this, so that wrk finds a request by its number and parses nothing.
const BODY_BYTES: usize = 270;

pub struct Deliveries {
    file: NamedTempFile,
    connection: &'static str,
    licenses: u64,
    signed: u64,
    sent: u64,
}

pub fn renewal(license: u64) -> Value {
    webhook("license.renewed", json!({"license_id": license, "subscription_id": license}))
}

impl Deliveries {
    /// `connection` is the header's value: `keep-alive` or `close`.
    pub fn new(connection: &'static str, licenses: u64) -> Self {
        Self { file: NamedTempFile::new().unwrap(), connection, licenses, signed: 0, sent: 0 }
    }

    /// Checks that `rows`, as in `Rig::count`, gained one for each acknowledgement.
    pub fn send(&mut self, rig: &Rig, address: &str, rows: &str, seconds: u64) -> Load {
        self.sign_until(self.sent + MOST_PER_SECOND * seconds);
        let (before, size) = (rig.count(rows), self.request().len() as u64);
        let path = self.file.path().to_str().unwrap();
        let load = load::wrk(address, seconds, &["replay", path, &size.to_string(), &(self.sent * size).to_string()]);
        self.sent += load.taken;
        let stored = rig.count(rows) - before;
        assert!(stored >= load.answered, "{} were acknowledged, but {stored} stored", load.answered);
        load
    }

    fn sign_until(&mut self, total: u64) {
        let mut file = BufWriter::new(self.file.as_file());
        for _ in self.signed..total {
            file.write_all(self.request().as_bytes()).unwrap();
        }
        // Written back later, it would compete with Postgres's commits.
        file.into_inner().unwrap().sync_all().unwrap();
        self.signed = self.signed.max(total);
    }

    fn request(&self) -> String {
        let event = renewal(fastrand::u64(1..=self.licenses));
        let body = format!("{:BODY_BYTES$}", event.to_string());
        assert_eq!(body.len(), BODY_BYTES);
        format!(
            "POST /webhooks/shop HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: {}\r\nContent-Type: application/json\r\n\
             Content-Length: {BODY_BYTES}\r\nX-Woonoow-Event-Id: {}\r\nX-Woonoow-Signature: {}\r\n\r\n{body}",
            self.connection,
            event["event_id"].as_str().unwrap(),
            sign(SECRET, body.as_bytes()),
        )
    }
}

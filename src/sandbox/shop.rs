//! Defines the store that `entitled demo` and `entitled dev` run against. It wraps the simulated store, and adds a
//! switch that fakes an outage and a method that sends webhooks to the daemon.

use crate::sandbox::simulator::{Ledger, SimulatedStore, sign};
use actix_web::HttpResponse;
use serde_json::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{future, time::Duration};

pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Shop {
    pub ledger: Arc<Ledger>,
    pub server: SimulatedStore,
    pub secret: String,
    /// An HTTP client that is meant only for calls to loopback addresses. It keeps no idle connections, because a kept
    /// connection would depend on the async runtime of the thread that opened it. So any thread may use the client.
    pub http: reqwest::Client,
    down: Arc<AtomicBool>,
    webhook_url: String,
}

impl Shop {
    pub fn open(webhook_url: String, secret: String) -> anyhow::Result<Self> {
        let (ledger, down) = (Arc::new(Ledger::expiring()), Arc::<AtomicBool>::default());
        let (answering, is_down) = (ledger.clone(), down.clone());
        let server = SimulatedStore::start(move |request, call| {
            let down = is_down.load(Ordering::Relaxed);
            future::ready(if down { HttpResponse::BadGateway().finish() } else { answering.answer(&request, &call) })
        })?;
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().pool_max_idle_per_host(0);
        Ok(Self { ledger, server, secret, http: http.timeout(PATIENCE).build()?, down, webhook_url })
    }

    pub fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::Relaxed);
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Ordering::Relaxed)
    }

    pub async fn deliver(&self, event: &Value, secret: &str) -> reqwest::Result<reqwest::Response> {
        let body = event.to_string();
        let request = self.http.post(&self.webhook_url).header("X-Woonoow-Signature", sign(secret, body.as_bytes()));
        request.body(body).send().await
    }
}

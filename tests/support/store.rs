//! The simulated store, with a record of its calls and ways to make it misbehave.

use super::simulator::{Ledger, SimulatedStore};
use actix_web::{HttpRequest, HttpResponse, http::StatusCode};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::{oneshot, watch};

type Respell = fn(&str) -> String;

type Misbehaviour = Arc<dyn Fn(&Call) -> Option<HttpResponse> + Send + Sync>;

#[derive(Clone)]
pub struct Call {
    pub at: Instant,
    pub activates: bool,
    pub key: String,
    pub body: Value,
    pub headers: HashMap<String, String>,
}

#[derive(Default)]
struct Shared {
    ledger: Ledger,
    calls: Mutex<Vec<Call>>,
    misbehaviour: Mutex<Option<Misbehaviour>>,
    holds: Mutex<HashMap<String, oneshot::Receiver<()>>>,
    respell: Mutex<Option<Respell>>,
    frozen: watch::Sender<bool>,
}

pub struct Store {
    pub server: SimulatedStore,
    shared: Arc<Shared>,
}

impl Store {
    pub fn start() -> Self {
        super::install_tls_provider();
        let shared = Arc::new(Shared::default());
        let answering = shared.clone();
        Self {
            server: SimulatedStore::start(move |request, body| answer(answering.clone(), request, body)).unwrap(),
            shared,
        }
    }

    pub fn set(&self, key: &str, status: &str) {
        self.set_record(key, json!({"status": status}));
    }

    pub fn set_record(&self, key: &str, record: Value) {
        self.shared.ledger.set(key, record);
    }

    /// The key becomes unknown, which is a bare denial.
    pub fn delete(&self, key: &str) {
        self.set_record(key, json!({}));
    }

    /// Answers as told, or from the ledger where that gives `None`.
    pub fn misbehave(&self, answer: impl Fn(&Call) -> Option<HttpResponse> + Send + Sync + 'static) {
        *self.shared.misbehaviour.lock().unwrap() = Some(Arc::new(answer));
    }

    pub fn fail_with(&self, status: u16) {
        self.misbehave(move |_| Some(HttpResponse::build(StatusCode::from_u16(status).unwrap()).finish()));
    }

    /// The other keys are answered from the ledger.
    pub fn fail_key(&self, key: &str, status: u16) {
        let key = key.to_owned();
        self.misbehave(move |call| (call.key == key).then(|| HttpResponse::new(StatusCode::from_u16(status).unwrap())));
    }

    /// How the store reads each key before it looks it up.
    pub fn respell_keys(&self, respell: Respell) {
        *self.shared.respell.lock().unwrap() = Some(respell);
    }

    pub fn behave(&self) {
        *self.shared.misbehaviour.lock().unwrap() = None;
    }

    /// The next answer about this key is decided when it is asked for, and sent when the result is dropped.
    pub fn hold_next(&self, key: &str) -> oneshot::Sender<()> {
        let (release, released) = oneshot::channel();
        self.shared.holds.lock().unwrap().insert(key.to_owned(), released);
        release
    }

    /// While frozen, it takes calls and sends no answer.
    pub fn freeze(&self, frozen: bool) {
        self.shared.frozen.send_replace(frozen);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap().clone()
    }

    pub fn keys_asked(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.key).collect()
    }

    pub fn calls_about(&self, key: &str) -> usize {
        self.shared.calls.lock().unwrap().iter().filter(|call| call.key == key).count()
    }

    pub fn forget_calls(&self) {
        self.shared.calls.lock().unwrap().clear();
    }
}

async fn answer(shared: Arc<Shared>, request: HttpRequest, mut body: Value) -> HttpResponse {
    if let Some(respell) = *shared.respell.lock().unwrap() {
        body["license_key"] = respell(body["license_key"].as_str().unwrap()).into();
    }
    let headers = request.headers().iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()));
    let call = Call {
        at: Instant::now(),
        activates: request.path().ends_with("/activate"),
        key: body["license_key"].as_str().unwrap_or_default().to_owned(),
        body,
        headers: headers.collect(),
    };
    let misbehaviour = shared.misbehaviour.lock().unwrap().clone();
    let response =
        misbehaviour.and_then(|answer| answer(&call)).unwrap_or_else(|| shared.ledger.answer(&request, &call.body));
    let hold = shared.holds.lock().unwrap().remove(&call.key);
    shared.calls.lock().unwrap().push(call);
    if let Some(released) = hold {
        released.await.ok();
    }
    shared.frozen.subscribe().wait_for(|&frozen| !frozen).await.ok();
    response
}

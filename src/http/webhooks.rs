//! Handles `POST /webhooks/{store}`. A webhook is authenticated and parsed, and gets 200 only after it is committed to
//! the inbox.

use crate::actors::ingest::{Deliver, Ingest, Receipt};
use crate::config::{Live, Store, StoreId};
use crate::db::inbox::Stored;
use crate::model::{Rejected, Word};
use crate::telemetry::activity::{self, UNKNOWN_STORE};
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByOutcome, METRICS};
use crate::woonoow::signature::{self, SigningSecret};
use crate::woonoow::webhook::{self, Malformed, Webhook};
use actix::Addr;
use actix_web::http::{Method, StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};
use std::time::Duration;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

/// A webhook request gets 408 if its body takes longer than this to arrive.
const BODY_WITHIN: Duration = Duration::from_secs(5);
/// Every webhook request gets a response within this time of the arrival of its headers, because the store stops
/// waiting after 10 s.
const ANSWER_WITHIN: Duration = Duration::from_secs(7);

/// A request needs a permit from `LARGE_BODIES` if its body is above this size or it has no `Content-Length`. Real
/// webhooks are far smaller and need no permit. An attacker who uses up the permits by sending large bodies slowly
/// therefore does not block real webhooks.
const SMALL_BODY: u64 = 4096;
/// Limits how many requests with a large body (see `SMALL_BODY`) are handled at once. Each such request holds a permit
/// until it is answered. If no permit is free, the request gets 503 with `Retry-After`.
static LARGE_BODIES: Semaphore = Semaphore::const_new(256);

pub struct Receiver {
    config: Live,
    ingest: Addr<Ingest>,
    /// A dummy secret, against which the signature is checked if the URL names an unknown store. Refusing an unknown
    /// store then takes as long as refusing a bad signature, so timing does not reveal which stores exist.
    decoy: [SigningSecret; 1],
}

#[derive(Clone, Copy)]
enum Unaccepted {
    Malformed(Malformed),
    Rejected(Rejected),
}

impl From<Rejected> for Unaccepted {
    fn from(rejected: Rejected) -> Self {
        Self::Rejected(rejected)
    }
}

/// Returns the store id in a webhook's path. A path with a trailing slash is accepted as it is. Redirecting it could
/// lose the webhook, because WordPress follows a 302 or 303 with a GET that has no body.
fn store_in(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/webhooks/")?;
    Some(rest.strip_suffix('/').unwrap_or(rest)).filter(|store| !store.is_empty() && !store.contains('/'))
}

/// Handles every request to the webhook listener. This function matches the path itself, because actix-web's router
/// would run a regular expression for each request, which is slower.
pub async fn receive(request: HttpRequest, body: web::Payload, receiver: web::Data<Receiver>) -> HttpResponse {
    let store = match store_in(request.path()) {
        None => return refuse(StatusCode::NOT_FOUND, "deliver webhooks to /webhooks/{store}"),
        Some(_) if request.method() != Method::POST => {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "deliver webhooks with POST");
        }
        Some(id) => receiver.config.borrow().stores.get(id).cloned(),
    };
    let result = receiver.accept(store.as_deref(), &request, body).await;
    let store: StoreId = store.map_or_else(|| UNKNOWN_STORE.into(), |store| store.id.clone());
    let (outcome, response) = match result {
        Ok(Stored::New | Stored::IdReused) => {
            ("stored", HttpResponse::Ok().content_type("text/plain").body("stored\n"))
        }
        Ok(Stored::Duplicate) => ("duplicate", HttpResponse::Ok().content_type("text/plain").body("duplicate\n")),
        Err(refusal) => refusal.answer(&store),
    };
    METRICS.deliveries.get_or_create(&ByOutcome { store, outcome }).inc();
    response
}

impl Receiver {
    pub fn new(config: Live, ingest: Addr<Ingest>) -> Self {
        Self { config, ingest, decoy: [SigningSecret::new("decoy", b"decoy")] }
    }

    async fn accept(
        &self,
        store: Option<&Store>,
        request: &HttpRequest,
        body: web::Payload,
    ) -> Result<Stored, Unaccepted> {
        let arrived = Instant::now();
        let header = |name| request.headers().get(name).map(header::HeaderValue::as_bytes);
        let declared = header("content-length").and_then(|length| str::from_utf8(length).ok()?.parse::<u64>().ok());
        if declared > Some(webhook::MAX_BODY as u64) {
            return Err(Rejected::TooLarge.into());
        }
        let is_large = declared.is_none_or(|length| length > SMALL_BODY);
        let _place = is_large.then(|| LARGE_BODIES.try_acquire()).transpose().map_err(|_| Rejected::Crowded)?;
        let body = match timeout_at(arrived + BODY_WITHIN, body.to_bytes_limited(webhook::MAX_BODY)).await {
            Ok(Ok(Ok(body))) => body,
            Ok(Err(_)) => return Err(Rejected::TooLarge.into()),
            Ok(Ok(Err(_))) | Err(_) => return Err(Rejected::Incomplete.into()),
        };

        let secrets = store.map_or(&self.decoy[..], |store| &store.secrets);
        let signer = header(signature::HEADER).map(|claimed| signature::signer(secrets, claimed, &body));
        if store.is_none() && signer.is_some() {
            store_in(request.path())
                .and_then(|id| Store::check_id(id).ok())
                .into_iter()
                .for_each(activity::note_unknown_store);
        }
        let store = store.ok_or(Rejected::UnknownStore)?;
        let signer = signer.ok_or(Rejected::NoSignature)??;
        let event = Webhook::parse(&body, header(webhook::ID_HEADER)).map_err(Unaccepted::Malformed)?;
        drop(body);

        let (receipt, committed) = oneshot::channel();
        self.ingest.do_send(Deliver { store: store.id.clone(), event, signer: signer.label.clone(), receipt });
        match timeout_at(arrived + ANSWER_WITHIN, committed).await {
            Ok(Ok(Receipt::Committed(stored))) => Ok(stored),
            Ok(Ok(Receipt::BacklogFull)) => Err(Rejected::BacklogFull.into()),
            _ => Err(Rejected::NotCommitted.into()),
        }
    }
}

impl Unaccepted {
    /// Counts the refusal and logs its exact reason. Returns the `outcome` label for the metric, and the response for
    /// the sender.
    fn answer(self, store: &StoreId) -> (&'static str, HttpResponse) {
        use Rejected::*;
        let (status, outcome) = match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Rejected(UnknownStore | NoSignature | BadSignature | SecretWithLineEnd) => {
                (StatusCode::UNAUTHORIZED, "unauthorized")
            }
            Self::Rejected(TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Rejected(Incomplete) => (StatusCode::REQUEST_TIMEOUT, "incomplete"),
            Self::Rejected(Crowded | BacklogFull) => (StatusCode::SERVICE_UNAVAILABLE, "backlog_full"),
            Self::Rejected(NotCommitted) => (StatusCode::INTERNAL_SERVER_ERROR, "not_committed"),
        };
        let reason = match self {
            Self::Malformed(malformed) => malformed.reason(),
            Self::Rejected(rejected) => rejected.word(),
        };
        activity::count_rejection(store.clone(), reason);
        let unauthorized = status == StatusCode::UNAUTHORIZED;
        let topic = if unauthorized { Topic::SignaturesRejected } else { Topic::DeliveryRefused };
        topic.say(About::store(store).because(reason), format_args!("refused a delivery for store {store}: {reason}"));
        // An unknown store and a bad signature get the same response, so that a stranger cannot learn which stores
        // exist.
        (outcome, refuse(status, if unauthorized { "unknown store or bad signature" } else { reason }))
    }
}

/// Builds an error response that also closes the connection. Every refused request gets such a response, so only a
/// sender with a valid signature can keep a connection open for further requests.
fn refuse(status: StatusCode, reason: &str) -> HttpResponse {
    let mut response = HttpResponse::build(status);
    match status {
        StatusCode::SERVICE_UNAVAILABLE => response.insert_header((header::RETRY_AFTER, "5")),
        StatusCode::METHOD_NOT_ALLOWED => response.insert_header((header::ALLOW, "POST")),
        _ => &mut response,
    };
    response.force_close().content_type("text/plain").body(format!("{reason}\n"))
}

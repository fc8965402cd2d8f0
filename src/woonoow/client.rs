//! Implements the HTTP client for a store. The client calls only two URLs: the validate URL in the store's
//! configuration, and the activate URL that is derived from the validate URL.

use super::activation;
use super::answer::{self, Answer, Products, Reader, Shape, Verdict, proposal::Proposal};
use super::fault::{Fault, FaultKind};
use super::scrub::Scrubber;
use crate::model::{Activation, Reading};
use crate::tls::Trust;
use jiff::tz::TimeZone;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::sync::{Mutex, PoisonError};
use std::{error::Error, time::Duration};
use tokio::time::Instant;
use url::Url;

const USER_AGENT: &str = concat!("entitled/", env!("CARGO_PKG_VERSION"));
/// After this time the HTTP client is rebuilt, so that new connections are opened and the store's name is resolved
/// again. A busy connection would otherwise keep using the store's old IP address forever after a DNS change.
const CONNECTIONS_LAST: Duration = Duration::from_secs(60);
/// Each license keeps the start of the store's latest answer. This is how many bytes of the body are kept.
const KEPT_ANSWER_BYTES: usize = 1024;

pub struct Endpoint {
    pub url: Url,
    pub client_domain: String,
    pub installation_id: String,
    pub trust: Trust,
    pub headers: HeaderMap,
    pub proxy: Option<reqwest::Proxy>,
    pub timeout: Duration,
    pub shape: Shape,
    pub products: Products,
    pub zone: TimeZone,
}

/// The key, domain and installation id that are sent to the store to ask about a license.
#[derive(Clone, Default)]
pub struct Identity {
    pub license_key: SecretString,
    pub client_domain: String,
    pub installation_id: String,
}

pub struct StoreReply {
    pub reading: Result<Verdict, Fault>,
    /// The HTTP status and the start of the body, with secrets masked. This is `None` if no whole answer was read.
    pub answer: Option<String>,
    /// Better `[answer]` settings, if any were found. Only `Client::examine` sets this field.
    pub proposal: Option<Proposal>,
}

pub fn summary(reading: &Result<Verdict, Fault>) -> Reading {
    match reading {
        Ok(verdict) if verdict.valid => Reading::Valid,
        Ok(_) => Reading::Denied,
        Err(_) => Reading::NoVerdict,
    }
}

#[derive(Serialize)]
struct Request<'a> {
    license_key: &'a str,
    domain: &'a str,
    installation_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    activation_token: Option<&'a str>,
}

impl Identity {
    /// Returns a digest of the identity. The digest ignores the key's letter case, because the store ignores it too.
    pub fn digest(&self) -> [u8; 32] {
        let Request { license_key, domain, installation_id, .. } = self.request();
        Sha256::digest([&license_key.to_lowercase(), domain, installation_id].join("\n")).into()
    }

    fn request(&self) -> Request<'_> {
        Request {
            license_key: self.license_key.expose_secret(),
            domain: &self.client_domain,
            installation_id: &self.installation_id,
            activation_token: None,
        }
    }
}

pub struct Client {
    endpoint: Endpoint,
    /// The HTTP client and when it was built. To save memory, the client is not built until the first call.
    http: Mutex<Option<(Instant, reqwest::Client)>>,
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, http: Mutex::default() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Builds a license's identity. If the license has no domain or installation id of its own, the store's setting is
    /// used.
    pub fn identity(&self, key: &str, client_domain: Option<&str>, installation_id: Option<&str>) -> Identity {
        Identity {
            license_key: key.into(),
            client_domain: client_domain.unwrap_or(&self.endpoint.client_domain).to_owned(),
            installation_id: installation_id.unwrap_or(&self.endpoint.installation_id).to_owned(),
        }
    }

    pub async fn validate(&self, identity: &Identity) -> StoreReply {
        self.ask(identity, |_, _| None).await
    }

    /// Makes the same call as `validate`, and also proposes better `[answer]` settings for a person to review.
    pub async fn examine(&self, identity: &Identity) -> StoreReply {
        self.ask(identity, |reader, answer| reader.propose(answer)).await
    }

    async fn ask(&self, identity: &Identity, propose: fn(&Reader, &Answer) -> Option<Proposal>) -> StoreReply {
        let (Endpoint { shape, products, zone, url, .. }, request) = (&self.endpoint, identity.request());
        let scrubber = &self.scrubber(&request);
        let reader = Reader { shape, products, zone, scrubber };
        match self.fetch(url.clone(), &request).await {
            Ok(answer) => StoreReply {
                reading: reader.read(&answer),
                answer: Some(format!("HTTP {} {}", answer.status, scrubber.excerpt(&answer.body, KEPT_ANSWER_BYTES))),
                proposal: propose(&reader, &answer),
            },
            Err(fault) => StoreReply { reading: Err(fault), answer: None, proposal: None },
        }
    }

    pub async fn activate(&self, identity: &Identity, token: Option<&SecretString>) -> Activation {
        let Some(url) = activation::address(&self.endpoint.url) else {
            return activation::unclear("validate_url has no \"validate\" in it to put \"activate\" for");
        };
        let request = Request { activation_token: token.map(ExposeSecret::expose_secret), ..identity.request() };
        match self.fetch(url, &request).await {
            Ok(answer) => activation::read(&answer, &self.scrubber(&request)),
            Err(fault) if fault.was_not_sent => activation::not_taken(fault),
            Err(fault) => activation::unclear(fault),
        }
    }

    fn scrubber(&self, request: &Request) -> Scrubber {
        let header_values = self.endpoint.headers.values().filter_map(|value| value.to_str().ok());
        Scrubber::new(header_values.chain([request.license_key]).chain(request.activation_token))
    }

    async fn fetch(&self, url: Url, request: &Request<'_>) -> Result<Answer, Fault> {
        let failed = |error: reqwest::Error| Fault { was_not_sent: error.is_connect(), ..self.transport_fault(&error) };
        let http = self.http().map_err(failed)?;
        let mut response = http
            .post(url)
            .header(ACCEPT, "application/json")
            .header(ACCEPT_ENCODING, "identity")
            .json(request)
            .send()
            .await
            .map_err(failed)?;

        let status = response.status().as_u16();
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > answer::MAX_BODY {
                return Err(FaultKind::TooLarge.because(format!("HTTP {status}")));
            }
            body.extend_from_slice(&chunk);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Answer { status, headers, body: String::from_utf8_lossy(&body).into_owned() })
    }

    fn http(&self) -> reqwest::Result<reqwest::Client> {
        let mut http = self.http.lock().unwrap_or_else(PoisonError::into_inner);
        match http.as_ref().filter(|(built, _)| built.elapsed() < CONNECTIONS_LAST) {
            Some((_, client)) => Ok(client.clone()),
            None => Ok(http.insert((Instant::now(), self.build()?)).1.clone()),
        }
    }

    fn build(&self) -> reqwest::Result<reqwest::Client> {
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(self.endpoint.trust.client_config())
            .https_only(true)
            // Do not follow redirects, and ignore any proxy that environment variables name. Either could send a
            // license key to a host that the configuration does not name.
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            // Automatic retries are off, because a retry would bypass the limit on the rate of calls to the store.
            .retry(reqwest::retry::never())
            // Drop an idle connection after 4 s, because Apache by default closes idle connections after 5 s. A call
            // then rarely picks a connection that the store is just closing.
            .pool_idle_timeout(Duration::from_secs(4))
            .timeout(self.endpoint.timeout)
            .user_agent(USER_AGENT)
            .default_headers(self.endpoint.headers.clone());
        self.endpoint.proxy.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy).build()
    }

    fn transport_fault(&self, error: &reqwest::Error) -> Fault {
        if error.is_timeout() {
            return FaultKind::Timeout.because(format!("no full answer within {:?}", self.endpoint.timeout));
        }
        if let Some(refusal) = crate::tls::certificate_refusal(error) {
            return FaultKind::Certificate.because(refusal);
        }
        // Report only the innermost cause, because the outermost error quotes the URL, whose query may hold a secret.
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        FaultKind::Unreachable.because(causes.last().map_or_else(|| "request failed".to_owned(), ToString::to_string))
    }
}

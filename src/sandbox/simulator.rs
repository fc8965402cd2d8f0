//! Implements a simulated WooNooW store that listens on loopback, with real TLS. The demo, the tests and the benchmarks
//! each compile this file as a module of their own. The file therefore imports nothing from the rest of the crate, and
//! has its own code to sign webhooks.

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt, web};
use anyhow::Context;
use hmac::{Hmac, KeyInit, Mac};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

const VALIDATE_PATH: &str = "/wp-json/woonoow/v1/licenses/validate";

const ACTIVATE_PATH: &str = "/wp-json/woonoow/v1/licenses/activate";
/// Generated license ids start here, so that they do not collide with the ids that tests choose for themselves.
const FIRST_LICENSE_ID: u64 = 1_000_001;
/// The statuses of a valid license, in lower case and without separators. Every other status is a denial.
const VALID_STATUSES: [&str; 7] =
    ["active", "trial", "trialing", "trialling", "ontrial", "pendingcancel", "pendingcancellation"];

/// A certificate for 127.0.0.1 and the authority that signed it, in PEM.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    pub fn generate() -> anyhow::Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "entitled simulator");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let mut certificate = CertificateParams::new(["127.0.0.1".to_owned()])?;
        // Put the address in the common name too, because `psql` before version 15 ignores a `subjectAltName` of the
        // type IP address.
        certificate.distinguished_name.push(DnType::CommonName, "127.0.0.1");
        let certificate = certificate.signed_by(&key, &authority)?;
        Ok(Self { authority: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

/// The simulated store's HTTPS server, which runs on its own threads until this value is dropped.
pub struct SimulatedStore {
    pub validate_url: String,
    /// The certificate authority in PEM, to be used as the store's `ca_file`.
    pub authority: String,
    server: ServerHandle,
}

impl SimulatedStore {
    /// Starts the server on a free loopback port. The server passes each validate or activate request, with its JSON
    /// body, to `answer`.
    pub fn start<F, R>(answer: F) -> anyhow::Result<Self>
    where
        F: Fn(HttpRequest, Value) -> R + Clone + Send + 'static,
        R: Future<Output = HttpResponse> + 'static,
    {
        let Certificates { authority, certificate, key } = Certificates::generate()?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let provider = CryptoProvider::get_default().context("install a rustls provider first")?;
        let tls =
            rustls::ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let tls = tls.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let validate_url = format!("https://{}{VALIDATE_PATH}", listener.local_addr()?);
        let app = move || {
            let answer = answer.clone();
            let routes = web::resource([VALIDATE_PATH, ACTIVATE_PATH]);
            App::new().service(routes.post(move |request, web::Json(body)| answer(request, body)))
        };
        let (started, server) = mpsc::channel();
        thread::spawn(move || {
            rt::System::new().block_on(async {
                let server = HttpServer::new(app)
                    .workers(1)
                    .tcp_nodelay(true)
                    .disable_signals()
                    .listen_rustls_0_23(listener, tls)?
                    .run();
                started.send(server.handle()).ok();
                server.await
            })
        });
        Ok(Self { validate_url, authority, server: server.recv()? })
    }
}

impl Drop for SimulatedStore {
    fn drop(&mut self) {
        // `stop` sends its command at once. The returned future would only wait for the server to stop, so it is
        // dropped.
        drop(self.server.stop(false));
    }
}

/// The simulated store's license records, by key. The simulated store answers requests from these records.
#[derive(Default)]
pub struct Ledger {
    records: Mutex<HashMap<String, Value>>,
    expires_keys: bool,
}

/// The result of `Ledger::update`: the license's record after the update, and any key that the update replaced.
pub struct Updated {
    pub record: Value,
    /// The license's previous key, if the update gave the license a new key. The simulated store no longer knows the
    /// previous key.
    pub replaced_key: Option<String>,
}

impl Ledger {
    /// Returns an empty ledger in which licenses expire, as they do at a real store. If a license has a valid status
    /// but its `expires_at` has passed, the ledger reports its status as `expired`.
    pub fn expiring() -> Self {
        Self { expires_keys: true, ..Self::default() }
    }

    /// Sets the record of a key. `record` holds `status`, and any other fields for the validate endpoint to answer
    /// with. With `"activated": false`, the key is denied until it is activated.
    pub fn set(&self, key: &str, record: Value) {
        self.records().insert(key.to_owned(), record);
    }

    /// Copies the non-null `fields` into the record of `key`, and creates the record if need be. If `fields` has the
    /// `license_id` of a different key, `key` replaces that other key. Returns `None`, and changes nothing, if the
    /// record would end up without a status.
    pub fn update(&self, key: &str, fields: &Value) -> Option<Updated> {
        let mut records = self.records();
        let same_id =
            |(other, record): &(&String, &Value)| *other != key && record["license_id"] == fields["license_id"];
        let replaced_key = records.iter().find(same_id).map(|(other, _)| other.clone());
        let highest = records.values().filter_map(|record| record["license_id"].as_u64()).max();
        let fresh = json!({"license_id": highest.map_or(0, |id| id + 1).max(FIRST_LICENSE_ID)});
        let mut record = records.get(key).or_else(|| records.get(replaced_key.as_ref()?)).cloned().unwrap_or(fresh);
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            record[name] = value.clone();
        }
        record["status"].as_str()?;
        if let Some(replaced_key) = &replaced_key {
            records.remove(replaced_key);
        }
        records.insert(key.to_owned(), record.clone());
        Some(Updated { record: self.as_of_now(&record), replaced_key })
    }

    /// Returns a copy of the record as the store would report it now. In a ledger made by `Ledger::expiring`, a valid
    /// license that is past its expiry gets the status `expired`. That status is not written back to the ledger.
    /// Otherwise merely asking about a license would change its stored record.
    fn as_of_now(&self, record: &Value) -> Value {
        let mut record = record.clone();
        let text = record["expires_at"].as_str().unwrap_or_default();
        let in_utc = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
        let has_passed = || text.parse().ok().or_else(in_utc).is_some_and(|at| at <= jiff::Timestamp::now());
        if self.expires_keys && has_valid_status(&record) && has_passed() {
            record["status"] = json!("expired");
        }
        record
    }

    pub fn clear(&self) {
        self.records().clear();
    }

    pub fn answer(&self, request: &HttpRequest, call: &Value) -> HttpResponse {
        let refusal = |code, message| {
            HttpResponse::NotFound().json(json!({"code": code, "message": message, "data": {"status": 404}}))
        };
        let mut records = self.records();
        let record = records.get_mut(call["license_key"].as_str().unwrap_or_default());
        match record.filter(|record| record["status"].is_string()) {
            None => refusal("invalid_license", "Unknown key."),
            Some(record) if request.path() == ACTIVATE_PATH => {
                record["activated"] = json!(true);
                HttpResponse::Ok().json(json!({"success": true, "status": record["status"]}))
            }
            Some(record) if record["activated"] == false => {
                refusal("domain_not_activated", "Not activated for this site.")
            }
            Some(record) => {
                let mut answer = self.as_of_now(record);
                answer["valid"] = json!(has_valid_status(&answer));
                HttpResponse::Ok().json(answer)
            }
        }
    }

    fn records(&self) -> MutexGuard<'_, HashMap<String, Value>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn has_valid_status(record: &Value) -> bool {
    let status = record["status"].as_str().unwrap_or_default().to_lowercase().replace(['-', '_', ' '], "");
    VALID_STATUSES.contains(&status.as_str())
}

/// Returns the body of a webhook, with a new random `event_id`.
pub fn webhook(event: &str, data: Value) -> Value {
    json!({
        "event_id": uuid::Uuid::new_v4(),
        "event": event,
        // The name `occurred_at` is a guess, because WooNooW does not document what its time field is called. The
        // daemon must not depend on this name.
        "occurred_at": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
        "data": data,
        "authoritative_validation_url": format!("https://shop.example{VALIDATE_PATH}"),
    })
}

/// Signs a webhook's body, and returns the value for the header `X-Woonoow-Signature`.
pub fn sign(secret: &str, body: &[u8]) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    format!("sha256={}", hex::encode(mac.chain_update(body).finalize().into_bytes()))
}

//! The validated settings of one `[stores.*]` table.

use super::file::{self, within};
use super::{Checks, Files, StoreId, Wrong, wrong};
use crate::tls::Trust;
use crate::woonoow::client::{Client, Endpoint};
use crate::woonoow::signature::SigningSecret;
use crate::woonoow::time_zone;
use jiff::tz::TimeZone;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

pub struct Store {
    pub id: StoreId,
    pub secrets: Vec<SigningSecret>,
    pub calls_per_second: f64,
    pub burst: u32,
    pub concurrency: usize,
    pub client: Client,
}

impl Store {
    /// Validates a store's id. Only plain characters are allowed, because ids appear in URLs, metric labels and file
    /// names.
    pub fn check_id(id: &str) -> Result<String, &'static str> {
        let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if plain && id.len() <= 64 && id.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            Ok(id.to_owned())
        } else {
            Err("is not a store id; use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit")
        }
    }

    /// Returns the store's id as it is written in the name of its TOML table, in quotes if the id has a dot.
    pub fn toml_key(&self) -> String {
        if self.id.contains('.') { format!("\"{}\"", self.id) } else { self.id.to_string() }
    }

    pub(super) fn new(id: &str, file: file::StoreSettings, checks: &Checks, files: &Files) -> Result<Self, Wrong> {
        Self::check_id(id).map_err(|problem| wrong(format!("stores.{id:?}"), problem))?;
        let key = |name: &str| format!("stores.{id}.{name}");
        if file.secret_files.is_empty() {
            return Err(wrong(key("secret_files"), "is empty; name the file that holds the store's webhook secret"));
        }
        let secrets = file.secret_files.iter().map(|path| {
            let secret = files.secret(&key("secret_files"), path)?;
            Ok(SigningSecret::new(&path.to_string_lossy(), secret.as_bytes()))
        });
        Ok(Self {
            id: id.into(),
            secrets: secrets.collect::<Result<_, Wrong>>()?,
            calls_per_second: within(&key("calls_per_second"), file.calls_per_second.unwrap_or(5.0), 0.001..=1e9)?,
            burst: within(&key("burst"), file.burst.unwrap_or(10), 1..=1_000_000_000)?,
            concurrency: within(&key("concurrency"), file.concurrency.unwrap_or(4), 1..=1024)?,
            client: Client::new(endpoint(file, checks, files, &key)?),
        })
    }
}

fn endpoint(
    file: file::StoreSettings,
    checks: &Checks,
    files: &Files,
    key: &dyn Fn(&str) -> String,
) -> Result<Endpoint, Wrong> {
    let url = Url::parse(&file.validate_url).ok().filter(|url| url.scheme() == "https").ok_or_else(|| {
        let problem = "must be an HTTPS URL, like \"https://shop.example/wp-json/woonoow/v1/licenses/validate\"";
        wrong(key("validate_url"), problem)
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(wrong(key("validate_url"), "holds a login; send it as an Authorization header with header_files"));
    }
    for (name, value) in [("client_domain", &file.client_domain), ("installation_id", &file.installation_id)] {
        if value.trim().is_empty() {
            return Err(wrong(key(name), "is empty; give the value that the licenses were activated with"));
        }
    }
    let mut headers = HeaderMap::new();
    for (name, path) in &file.header_files {
        let key = key(&format!("header_files.{name}"));
        let name =
            HeaderName::try_from(name).map_err(|_| wrong(&key, "is not a header name; use letters, digits and '-'"))?;
        let value = Some(files.secret(&key, path)?)
            .filter(|value| value.is_ascii())
            .and_then(|value| HeaderValue::try_from(value).ok());
        let mut value = value.ok_or_else(|| wrong(&key, "the file's text cannot be a header; use printable ASCII"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    let trust = file
        .ca_file
        .filter(|_| !files.unread)
        .map_or(Ok(Trust::System), |path| Trust::from_pem_file(&files.resolve(&path)));
    let proxy = file.proxy.map(|text| {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.and_then(|url| reqwest::Proxy::all(url).ok())
            .ok_or_else(|| wrong(key("proxy"), "is not an HTTP proxy; write it like \"http://proxy.internal:3128\""))
    });
    let zone = file.timezone.as_deref().map_or(Some(TimeZone::UTC), time_zone).ok_or_else(|| {
        wrong(
            key("timezone"),
            "is unknown; use a name like \"Asia/Jakarta\" (from the tzdata package) or an offset like \"UTC+7\"",
        )
    })?;
    Ok(Endpoint {
        url,
        client_domain: file.client_domain,
        installation_id: file.installation_id,
        trust: trust.map_err(|error| wrong(key("ca_file"), error))?,
        headers,
        proxy: proxy.transpose()?,
        timeout: checks.timeout,
        shape: file.answer,
        products: file.products,
        zone,
    })
}

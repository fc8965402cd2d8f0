//! Interprets an answer from the store's validate endpoint as valid, denied or no verdict. WooNooW does not document
//! the answer's field names, so the default names are guesses, and the settings in [`Shape`] can override them.
//! `docs/wordpress.md` lists the rules by which an answer is interpreted.

pub mod proposal;
mod shape;
mod words;

use super::fault::{Fault, FaultKind};
use super::scrub::Scrubber;
use super::{dates, json};
use crate::model::{StoreLicenseId, SubscriptionId};
use jiff::{Timestamp, tz::TimeZone};
use reqwest::header::{CONTENT_ENCODING, HeaderMap, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::{Map, Value};
use std::{borrow::Cow, time::Duration};

use words::{asks_to_slow_down, is_machine_code, listed};

pub use shape::{Products, Shape};

pub const MAX_BODY: usize = 256 * 1024;
pub const OTHER_PRODUCT: &str = "other_product";
const MAX_WORD: usize = 100;
const MAX_MESSAGE_BYTES: usize = 500;
/// The longest `Retry-After` that entitled accepts from a store in maintenance (HTTP 503). A longer value is cut to
/// this, because WordPress asks for ten minutes even during an update that takes seconds.
const LONGEST_MAINTENANCE: Duration = Duration::from_secs(300);

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub valid: bool,
    /// True if the answer is a bare denial, which does not show that the store found the license. A store with a broken
    /// database can give such a denial for every key.
    pub bare: bool,
    pub may_need_activation: bool,
    pub store_status: Option<String>,
    pub message: Option<String>,
    pub product: Option<String>,
    pub expires_at: Option<Timestamp>,
    /// The entitlements as JSON text, which takes far less memory than a parsed tree.
    pub entitlements: String,
    pub license_id: Option<StoreLicenseId>,
    pub subscription_id: Option<SubscriptionId>,
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub shape: &'a Shape,
    pub products: &'a Products,
    pub zone: &'a TimeZone,
    pub scrubber: &'a Scrubber,
}

impl Reader<'_> {
    pub fn read(&self, answer: &Answer) -> Result<Verdict, Fault> {
        let header = answer.headers.get(RETRY_AFTER).and_then(|header| header.to_str().ok());
        let asked_for = header.and_then(|header| dates::retry_after(header, Timestamp::now()));
        self.verdict(answer, asked_for.is_some()).map_err(|fault| {
            let longest = if fault.kind == FaultKind::Maintenance { LONGEST_MAINTENANCE } else { Duration::MAX };
            Fault { retry_after: asked_for.map(|wait| wait.min(longest)), ..fault }
        })
    }

    fn verdict(&self, answer: &Answer, asks_to_wait: bool) -> Result<Verdict, Fault> {
        let (http, object) = (answer.status, leading_object(&answer.body));
        let body = object.as_ref().unwrap_or(&Value::Null);
        let (codes, message) = (self.codes(body), json::word(field(body, &self.shape.message)));
        let listed_denial = codes.iter().find(|code| listed(&self.shape.denial_codes, code));
        let code = listed_denial.or(codes.iter().find(|code| is_machine_code(code))).map(AsRef::as_ref);
        let status = json::word(field(body, &self.shape.status));
        let status = status.as_deref();
        // A lifecycle status is a word such as "expired" or "suspended" that says what has happened to a license. It
        // normally shows that the store found the license. But a hosting provider's error page can also say
        // "suspended", about the whole site. So unless the HTTP status is 2xx, the word counts only if the body also
        // has the `valid` field, which shows that WooNooW wrote the answer.
        let is_about_license = http < 300 || !field(body, &self.shape.valid).is_null();
        let lifecycle = [status, code].into_iter().flatten().find(|word| self.shape.is_lifecycle(word));
        let found_as = lifecycle
            .filter(|_| is_about_license)
            .map(words::plain)
            .or(code.and_then(|code| self.shape.lifecycle_in(code)));

        let valid = match listed_denial {
            Some(_) => false,
            None => {
                let decided = self.decide(answer, object.as_ref(), &codes, code, status);
                let throttled = http == 429
                    || asks_to_wait && http < 500
                    || found_as.is_none() && codes.iter().chain(&message).any(|text| asks_to_slow_down(text));
                if throttled && decided != Ok(true) {
                    return Err(FaultKind::Throttled.because(format!("HTTP {http}")));
                }
                decided?
            }
        };

        // PHP code often writes 0 for a missing id, so "0" means that no product was named.
        let product = json::word(field(body, &self.shape.product))
            .filter(|product| product != "0")
            .map(|product| self.word(&product));
        let is_ours = match (self.products.listed(), &product) {
            (Some(_), None) if valid => return Err(FaultKind::NoProduct.because(format!("HTTP {http}"))),
            (Some(ours), Some(product)) => ours.contains(&product.to_lowercase()),
            _ => true,
        };
        let against = [lifecycle, code, status].into_iter().flatten().find(|word| !self.shape.is_valid_status(word));
        let word = match valid {
            _ if !is_ours => Some(OTHER_PRODUCT),
            true => status,
            false => against.or(Some("invalid")),
        };
        Ok(Verdict {
            valid: valid && is_ours,
            bare: !valid && found_as.is_none(),
            may_need_activation: !valid && is_ours && found_as.is_none_or(|status| status == "inactive"),
            store_status: word.map(|word| self.word(word)),
            // Drop the store's message if the key is for a product that the `products` setting does not list. We deny
            // such a key even if the store calls it valid, so the store's message could mislead the customer.
            message: message.filter(|_| is_ours).map(|message| self.scrubber.excerpt(&message, MAX_MESSAGE_BYTES)),
            product,
            expires_at: dates::expiry(field(body, &self.shape.expires_at), self.zone),
            entitlements: self.entitlements(if valid && is_ours { body } else { &Value::Null }),
            license_id: json::store_id(&body["license_id"]).map(StoreLicenseId),
            subscription_id: json::store_id(&body["subscription_id"]).map(SubscriptionId),
        })
    }

    /// Returns the error codes in a body. Besides the configured field, the top-level `code` and `error` are read,
    /// because WordPress's own errors put their code at the top.
    fn codes<'a>(&self, body: &'a Value) -> Vec<Cow<'a, str>> {
        let members = body.as_object().into_iter().flatten();
        let usual = members.filter(|(name, _)| listed(&["code", "error"], name)).map(|(_, value)| value);
        [field(body, &self.shape.code)].into_iter().chain(usual).filter_map(json::word).collect()
    }

    fn decide(
        &self,
        answer: &Answer,
        body: Option<&Value>,
        codes: &[Cow<str>],
        code: Option<&str>,
        status: Option<&str>,
    ) -> Result<bool, Fault> {
        let http = answer.status;
        if !matches!(http, 200..=299 | 400 | 401 | 403 | 404 | 410 | 422) {
            return Err(self.wrong_status(answer));
        }
        let body = body.ok_or_else(|| not_json(answer).because(format!("HTTP {http}")))?;
        let refused_parameters = body["data"]["params"].as_object().map(|parameters| Vec::from_iter(parameters.keys()));
        if code == Some("rest_invalid_param") && refused_parameters.is_some_and(|names| names == ["license_key"]) {
            return Ok(false);
        }
        for code in codes {
            if let Some(cause) = self.shape.fault_in(code) {
                return Err(cause.because(format!("HTTP {http}, {}", self.scrubber.excerpt(code, MAX_WORD))));
            }
        }
        self.is_valid(http, body, code, status).map_err(|cause| cause.because(format!("HTTP {http}")))
    }

    /// Decides from the answer's fields whether the license is valid, or returns a fault if the fields do not settle
    /// that. The caller must already have ruled out the HTTP statuses and error codes that come from something other
    /// than the WooNooW plugin, such as a firewall.
    fn is_valid(&self, http: u16, body: &Value, code: Option<&str>, status: Option<&str>) -> Result<bool, FaultKind> {
        let unsuccessful = json::boolean(&body["success"]) == Some(false);
        let otherwise = |cause| match http {
            403 => FaultKind::Firewall,
            ..300 if unsuccessful => FaultKind::Unsuccessful,
            _ => cause,
        };
        let valid = field(body, &self.shape.valid);
        if !valid.is_null() {
            let believable = |&valid: &bool| !valid || http < 300 && !unsuccessful;
            return json::boolean(valid).filter(believable).ok_or(otherwise(FaultKind::Doubtful));
        }
        let wordpress_error = ["code", "message", "data"].iter().all(|name| body.get(name).is_some());
        let lifecycle = [status, code].into_iter().flatten().any(|word| self.shape.is_lifecycle(word));
        let failed = http >= 300 || unsuccessful || wordpress_error;
        if matches!(http, 400 | 401 | 404)
            || code.is_some_and(|code| self.shape.lifecycle_in(code).is_some())
            || failed && (code.is_some() || lifecycle)
        {
            return Ok(false);
        }
        match status.filter(|_| http < 300) {
            Some(status) if lifecycle || listed(&["invalid"], status) => Ok(false),
            Some(status) if !self.shape.is_valid_status(status) => Err(otherwise(FaultKind::UnknownShape)),
            Some(_) if speaks_against(body, field(body, &self.shape.entitlements)) => {
                Err(otherwise(FaultKind::Doubtful))
            }
            Some(_) => Ok(true),
            None => Err(otherwise(FaultKind::UnknownShape)),
        }
    }

    fn wrong_status(&self, answer: &Answer) -> Fault {
        let http = format!("HTTP {}", answer.status);
        match answer.status {
            300..=399 => {
                let location = answer.headers.get(LOCATION).and_then(|to| to.to_str().ok()).unwrap_or("nowhere");
                FaultKind::Redirect.because(format!("{http} to {}", self.scrubber.excerpt(location, 300)))
            }
            503 => FaultKind::Maintenance.because(http),
            500.. => FaultKind::ServerError.because(http),
            _ => FaultKind::Firewall.because(http),
        }
    }

    fn word(&self, word: &str) -> String {
        let scrubbed = self.scrubber.whole(word);
        scrubbed.as_deref().unwrap_or(word).chars().filter(|c| !c.is_control()).take(MAX_WORD).collect()
    }

    fn entitlements(&self, body: &Value) -> String {
        let mut entitlements = match field(body, &self.shape.entitlements) {
            // Any empty value becomes `{}`. PHP code may write "no entitlements" as `null`, `false` or `""`, and PHP
            // encodes an empty map as `[]`.
            none if json::is_empty(none) => Map::new().into(),
            given => given.clone(),
        };
        self.scrubber.data(&mut entitlements);
        entitlements.to_string()
    }
}

/// Parses the JSON object at the start of `body`, or returns `None` if there is no object or it is nested too deeply. A
/// BOM and white space before the object are ignored, and so is whatever a cache appends after the object.
pub(super) fn leading_object(body: &str) -> Option<Value> {
    let body = body.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace());
    let value = serde_json::Deserializer::from_str(&json::storable(body)).into_iter::<Value>().next()?.ok()?;
    (value.is_object() && json::depth(&value) <= json::MAX_DEPTH).then_some(value)
}

fn not_json(answer: &Answer) -> FaultKind {
    let challenged = ["cf-mitigated", "sg-captcha"].iter().any(|name| answer.headers.contains_key(*name));
    let body = answer.body.trim();
    if answer.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        FaultKind::Compressed
    } else if challenged || matches!(answer.status, 202 | 403) {
        FaultKind::Firewall
    } else if answer.status == 401 || answer.headers.contains_key(WWW_AUTHENTICATE) {
        FaultKind::RestLockedDown
    } else if body.ends_with('}') && !body.starts_with('{') {
        FaultKind::PhpOutput
    } else {
        FaultKind::NotJson
    }
}

fn field<'a>(body: &'a Value, pointer: &str) -> &'a Value {
    body.pointer(pointer).unwrap_or(&Value::Null)
}

/// Returns whether the answer has a sign of failure at any depth. The signs are a false `success`, a false field whose
/// name ends in "valid", and an `error` that is not empty. The entitlements are skipped, because their flags describe
/// features and not the license.
fn speaks_against(value: &Value, entitlements: &Value) -> bool {
    match value {
        _ if std::ptr::eq(value, entitlements) => false,
        Value::Array(items) => items.iter().any(|item| speaks_against(item, entitlements)),
        Value::Object(members) => members.iter().any(|(name, member)| {
            let name = name.to_ascii_lowercase();
            (name == "success" || name.ends_with("valid")) && json::boolean(member) == Some(false)
                || name == "error" && !json::is_empty(member)
                || speaks_against(member, entitlements)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests;

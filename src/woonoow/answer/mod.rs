//! Turns a validate answer into valid, denied or no verdict. The field names are assumed, not
//! documented, which is why [`Shape`] can override them. `docs/wordpress.md` lists the rules.

use super::fault::{Fault, FaultKind};
use super::scrub::Scrubber;
use super::{dates, json};
use crate::model::{LicenseId, SubscriptionId};
use jiff::{Timestamp, tz::TimeZone};
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use serde::Deserialize;
use serde_json::{Map, Value};

pub const MAX_BODY: usize = 256 * 1024;
const MAX_WORD: usize = 100;
const LIFECYCLE_STATUSES: [&str; 6] = ["revoked", "expired", "inactive", "suspended", "disabled", "cancelled"];
const GUARD_CODES: [&str; 4] = ["invalid_username", "incorrect_password", "unauthorized", "forbidden"];

/// Where a store's answer keeps its fields, and the words it uses beyond the built-in ones.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    pub valid: String,
    pub status: String,
    pub expires_at: String,
    pub entitlements: String,
    pub denial_codes: Vec<String>,
    pub fault_codes: Vec<String>,
    pub valid_statuses: Vec<String>,
    pub lifecycle_statuses: Vec<String>,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            valid: "/valid".into(),
            status: "/status".into(),
            expires_at: "/expires_at".into(),
            entitlements: "/entitlements".into(),
            denial_codes: Vec::new(),
            fault_codes: Vec::new(),
            valid_statuses: Vec::new(),
            lifecycle_statuses: Vec::new(),
        }
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub valid: bool,
    /// A denial without a lifecycle status. A broken store database gives these for every key.
    pub bare: bool,
    pub store_status: Option<String>,
    pub expires_at: Option<Timestamp>,
    /// As JSON text, which is far smaller in memory than a tree.
    pub entitlements: String,
    pub license_id: Option<LicenseId>,
    pub subscription_id: Option<SubscriptionId>,
}

pub(super) struct Reader<'a> {
    pub shape: &'a Shape,
    pub zone: &'a TimeZone,
    pub scrubber: &'a Scrubber,
}

impl Reader<'_> {
    pub fn read(&self, answer: &Answer) -> Result<Verdict, Fault> {
        self.verdict(answer).map_err(|fault| {
            let header = answer.headers.get(RETRY_AFTER).and_then(|header| header.to_str().ok());
            Fault { retry_after: header.and_then(|header| dates::retry_after(header, Timestamp::now())), ..fault }
        })
    }

    fn verdict(&self, answer: &Answer) -> Result<Verdict, Fault> {
        let http = answer.status;
        if !matches!(http, 200..=299 | 400 | 401 | 403 | 404 | 410 | 422) {
            return Err(self.wrong_status(answer));
        }
        let body = leading_object(&answer.body).ok_or_else(|| not_json(answer).because(format!("HTTP {http}")))?;

        let codes: Vec<&str> = ["code", "error"].iter().filter_map(|name| body[name].as_str()).map(str::trim).collect();
        for code in &codes {
            if let Some(cause) = self.not_the_plugins(code) {
                return Err(cause.because(format!("HTTP {http}, {}", self.scrubber.excerpt(code, MAX_WORD))));
            }
        }
        let code = codes.into_iter().find(|code| is_machine_code(code) || listed(&self.shape.denial_codes, code));
        let status = field(&body, &self.shape.status).as_str().map(str::trim).filter(|status| !status.is_empty());
        let lifecycle = status
            .filter(|status| listed(&LIFECYCLE_STATUSES, status) || listed(&self.shape.lifecycle_statuses, status));

        let valid = self.decide(http, &body, code, status, lifecycle.is_some()).ok_or_else(|| {
            let cause = if http == 403 { FaultKind::Firewall } else { FaultKind::UnknownShape };
            cause.because(format!("HTTP {http}"))
        })?;
        let word = if valid { status } else { lifecycle.or(code).or(status).or(Some("invalid")) };
        Ok(Verdict {
            valid,
            bare: !valid && lifecycle.is_none(),
            store_status: word.map(|word| self.word(word)),
            expires_at: dates::expiry(field(&body, &self.shape.expires_at), self.zone),
            entitlements: self.entitlements(&body),
            license_id: json::store_id(&body["license_id"]).map(LicenseId),
            subscription_id: json::store_id(&body["subscription_id"]).map(SubscriptionId),
        })
    }

    fn decide(
        &self,
        http: u16,
        body: &Value,
        code: Option<&str>,
        status: Option<&str>,
        lifecycle: bool,
    ) -> Option<bool> {
        let succeeded = http < 300;
        if let Some(valid) = php_boolean(field(body, &self.shape.valid)) {
            return (succeeded || !valid).then_some(valid);
        }
        let wordpress_error = ["code", "message", "data"].iter().all(|name| body.get(name).is_some());
        let failed = !succeeded || php_boolean(&body["success"]) == Some(false) || wordpress_error;
        if matches!(http, 400 | 401 | 404)
            || (failed && (code.is_some() || lifecycle))
            || code.is_some_and(|code| listed(&self.shape.denial_codes, code))
        {
            return Some(false);
        }
        match status.filter(|_| succeeded)? {
            status if listed(&["active"], status) || listed(&self.shape.valid_statuses, status) => Some(true),
            status => (lifecycle || listed(&["invalid"], status)).then_some(false),
        }
    }

    /// Codes of WordPress itself, of a guard in front of the plugin, or about our own request.
    fn not_the_plugins(&self, code: &str) -> Option<FaultKind> {
        let code = code.to_ascii_lowercase();
        let about_rest = code.split(|c: char| !c.is_alphanumeric()).any(|word| word == "rest" || word == "restx");
        if listed(&self.shape.fault_codes, &code) {
            Some(FaultKind::ConfiguredFault)
        } else if listed(&self.shape.denial_codes, &code) {
            None
        } else if code == "rest_no_route" {
            Some(FaultKind::PluginInactive)
        } else if code.starts_with("missing_") || code.starts_with("rest_missing_") || code == "rest_invalid_param" {
            Some(FaultKind::RequestIncomplete)
        } else if code.starts_with("wp_") {
            Some(FaultKind::ServerError)
        } else {
            (about_rest || code.starts_with("jwt_") || listed(&GUARD_CODES, &code)).then_some(FaultKind::RestLockedDown)
        }
    }

    fn wrong_status(&self, answer: &Answer) -> Fault {
        let http = format!("HTTP {}", answer.status);
        match answer.status {
            300..=399 => {
                let location = answer.headers.get(LOCATION).and_then(|to| to.to_str().ok()).unwrap_or("nowhere");
                FaultKind::Redirect.because(format!("{http} to {}", self.scrubber.excerpt(location, 300)))
            }
            429 => FaultKind::Throttled.because(http),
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
            Value::Null => Map::new().into(),
            // PHP cannot tell an empty map from an empty list.
            Value::Array(items) if items.is_empty() => Map::new().into(),
            given => given.clone(),
        };
        self.scrubber.data(&mut entitlements);
        entitlements.to_string()
    }
}

/// Ignores a BOM and white space before the object, and whatever a cache appends after it.
fn leading_object(body: &str) -> Option<Value> {
    let body = body.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace());
    let mut value = serde_json::Deserializer::from_str(body).into_iter::<Value>().next()?.ok()?;
    json::replace_nul(&mut value);
    (value.is_object() && json::depth(&value) <= json::MAX_DEPTH).then_some(value)
}

fn not_json(answer: &Answer) -> FaultKind {
    let challenged = ["cf-mitigated", "sg-captcha"].iter().any(|name| answer.headers.contains_key(*name));
    let body = answer.body.trim();
    if challenged || matches!(answer.status, 202 | 403) {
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

fn php_boolean(value: &Value) -> Option<bool> {
    match (value.as_bool(), value.as_u64(), value.as_str()) {
        (Some(true), ..) | (_, Some(1), _) | (.., Some("1")) => Some(true),
        (Some(false), ..) | (_, Some(0), _) | (.., Some("0")) => Some(false),
        _ => None,
    }
}

fn is_machine_code(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn listed(list: &[impl AsRef<str>], word: &str) -> bool {
    list.iter().any(|entry| entry.as_ref().eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests;

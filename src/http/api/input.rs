//! Reads a request's body, its query and the id in its path. An error names the faulty field but does not quote the
//! field's value, because the value may be a license key.

use super::Problem;
use crate::model::{Code, OurLicenseId};
use crate::operations::{Refusal, invalid};
use crate::time::duration;
use actix_web::{FromRequest, HttpRequest, dev::Payload, web};
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, de::DeserializeOwned};
use std::future::{Ready, ready};
use std::{fmt::Display, time::Duration};
use utoipa::IntoParams;

const MAX_BODY: usize = 16 * 1024;
const BODY_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Body<T>(pub T);
pub struct Query<T>(pub T);
pub struct Id(pub OurLicenseId);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Count what the request would apply to, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

pub async fn body_bytes(payload: web::Payload) -> Result<web::Bytes, Problem> {
    match tokio::time::timeout(BODY_WITHIN, payload.to_bytes_limited(MAX_BODY)).await {
        Ok(Ok(Ok(bytes))) => Ok(bytes),
        Ok(Err(_)) => Err(Problem::new(Code::BodyTooLarge, "the body must be at most 16 KiB")),
        _ => Err(Problem::new(Code::BodyTooSlow, "the whole body must arrive within 5 s")),
    }
}

/// Returns the error for an unknown field. A caller may have sent a license key as a field's name by mistake, and a key
/// must not be echoed. So the error repeats the name only if the name is short and consists of letters and underscores.
pub fn unknown_field(name: &str, known: &str) -> Refusal {
    let is_a_name = name.len() <= 24 && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    invalid(if is_a_name { name } else { "a field" }, format!("is unknown here; use {known}"))
}

impl<T: DeserializeOwned> FromRequest for Body<T> {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let payload = web::Payload::from_request(request, payload);
        Box::pin(async move {
            let bytes = body_bytes(payload.await?).await?;
            let object = serde_json::from_slice::<serde_json::Map<_, _>>(&bytes).map_err(|error| {
                Problem::from(invalid(
                    "body",
                    format!("must be a JSON object; see line {}, column {}", error.line(), error.column()),
                ))
            })?;
            Ok(Self(serde_path_to_error::deserialize(object).map_err(wrong_field)?))
        })
    }
}

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let pairs = url::form_urlencoded::parse(request.query_string().as_bytes());
        ready(
            serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs)).map(Self).map_err(wrong_field),
        )
    }
}

impl FromRequest for Id {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let not_found =
            |_| Problem::new(Code::LicenseNotFound, "no such license; a license's id is the number in the `id` field");
        ready(request.match_info().query("id").parse().map(Self).map_err(not_found))
    }
}

/// Turns a Serde error into a `Problem` that names the faulty field. Serde tells the kinds of error apart only in the
/// message, so this function parses the message. A message such as `invalid type: string "abc", expected i64` quotes
/// the given value, which may be a license key, so only the part after "expected" is passed on. A message in any form
/// that this function does not recognize is passed on whole.
fn wrong_field<E: Display>(error: serde_path_to_error::Error<E>) -> Problem {
    let (message, path) = (error.inner().to_string(), error.path().to_string());
    let expected = message.rsplit_once(", expected ").map(|(_, expected)| expected.replace("i64", "a whole number"));
    let named = message.split('`').nth(1).unwrap_or_default();
    let refusal = if message.starts_with("missing field") {
        invalid(named, "is missing; add it")
    } else if message.starts_with("duplicate field") {
        invalid(named, "is given twice; give it once")
    } else if message.starts_with("unknown field") {
        unknown_field(named, expected.as_deref().unwrap_or("none"))
    } else {
        invalid(
            &path,
            expected.map_or_else(|| format!("cannot be read: {message}"), |expected| format!("must be {expected}")),
        )
    };
    refusal.into()
}

pub fn wait(text: Option<&str>) -> Result<Duration, Refusal> {
    let wait = text.map_or(Ok(Duration::ZERO), duration::parse).ok().filter(|&wait| wait <= LONGEST_WAIT);
    wait.ok_or_else(|| invalid("wait", "must be a duration of at most 60s, such as 5s"))
}

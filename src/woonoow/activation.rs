//! Reads answers from the store's activate endpoint. Such an answer is passed on to the caller, and never decides a
//! license's access.

use super::answer::{Answer, leading_object};
use super::json;
use super::scrub::Scrubber;
use crate::model::{Activation, ActivationOutcome};
use url::{Position, Url};

const MAX_MESSAGE_BYTES: usize = 500;
const MAX_REDIRECT_BYTES: usize = 4096;

/// Derives the activate URL from the validate URL by replacing the last "validate". This works whether the route is in
/// the URL's path or in its query. The host is never changed, so the result is `None` if "validate" does not occur
/// after the host.
pub fn address(validate_url: &Url) -> Option<Url> {
    let (before, after) = validate_url[Position::BeforePath..].rsplit_once("validate")?;
    format!("{}{before}activate{after}", &validate_url[..Position::BeforePath]).parse().ok()
}

pub(super) fn unclear(cause: impl ToString) -> Activation {
    Activation { message: Some(cause.to_string()), ..ActivationOutcome::Unclear.into() }
}

/// Returns the outcome `NotTried`, for an activate call that the store has certainly not acted on. Such a call is safe
/// to repeat.
pub(super) fn not_taken(cause: impl ToString) -> Activation {
    Activation { message: Some(cause.to_string()), ..ActivationOutcome::NotTried.into() }
}

pub(super) fn read(answer: &Answer, scrubber: &Scrubber) -> Activation {
    let http = answer.status;
    let body = leading_object(&answer.body).filter(|_| matches!(http, 200..300 | 400..500)).unwrap_or_default();
    let text = |name: &str| json::word(&body[name]).map(|text| scrubber.excerpt(&text, MAX_MESSAGE_BYTES));
    let success = json::boolean(&body["success"]);
    // A backend sends its customer to this URL, so only HTTP and HTTPS are accepted. A `javascript:` URL, for example,
    // could run code in the customer's browser.
    let redirect = json::word(&body["oauth_redirect"]).filter(|to| {
        to.len() <= MAX_REDIRECT_BYTES && Url::parse(to).is_ok_and(|to| matches!(to.scheme(), "https" | "http"))
    });
    let (code, message) = (text("code").or(text("error")), text("message"));
    match (http < 300, success) {
        (true, Some(true)) => ActivationOutcome::Activated.into(),
        _ if http == 429 => not_taken("the store asked for fewer calls"),
        _ if redirect.is_some() => Activation {
            oauth_redirect: redirect.map(String::from),
            state: json::word(&body["state"]).filter(|state| state.len() <= MAX_REDIRECT_BYTES).map(String::from),
            ..ActivationOutcome::OauthRequired.into()
        },
        _ if success == Some(false) || code.is_some() || http >= 400 && message.is_some() => {
            Activation { code, message, ..ActivationOutcome::Refused.into() }
        }
        _ => unclear(format!("the store answered HTTP {http}, with neither a success nor a refusal")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_never_leaves_the_pinned_host() {
        let beside = |url: &str| address(&url.parse().unwrap()).map(String::from);
        assert_eq!(beside("https://validate.example/v1/validate/").unwrap(), "https://validate.example/v1/activate/");
        assert_eq!(
            beside("https://a.example/?rest_route=/v1/validate").unwrap(),
            "https://a.example/?rest_route=/v1/activate"
        );
        assert_eq!(beside("https://validate.example/check"), None);
    }
}

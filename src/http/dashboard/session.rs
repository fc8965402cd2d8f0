//! Implements the dashboard's sessions. A session is a signed cookie that holds an id and an expiry time. The signing
//! key is the digest of the token with which the user signed in. The cookie therefore works on every instance that has
//! that token, and stops working when the token is removed.
//!
//! The database does not hold a session's id until the user signs out. The id is then stored among the used nonces, and
//! a cookie with that id is refused from then on.

use super::{Failure, PageReply, failure, html, redirect, sign_in};
use crate::config::Token;
use crate::http::State;
use crate::model::{Caller, Power};
use crate::operations::{Operations, Refusal};
use actix_web::cookie::{Cookie, SameSite, time::Duration};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse, body::BoxBody, middleware::Next, web};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use std::future::{Ready, ready};
use subtle::ConstantTimeEq;
use uuid::Uuid;

const SESSION: &str = "entitled_session";
/// The name of the cookie that carries a notice, such as "You paused checks", from a form's handler to the page that
/// the handler redirects to.
const NOTICE: &str = "entitled_notice";
/// A notice is cut to this many bytes. Hex encoding doubles the notice's size, and the result must fit in a cookie,
/// which browsers limit to 4 KiB.
const LONGEST_NOTICE: usize = 1500;
const LIFETIME: Duration = Duration::hours(12);
/// How long the database remembers the nonce of a submitted form, or the id of a session that has signed out. This is
/// well over `LIFETIME`, so the session has expired before either is forgotten, even if the instances' clocks differ.
pub const REMEMBERED_FOR: std::time::Duration = Duration::DAY.unsigned_abs();

/// The contents of a session cookie whose signature has been verified.
#[derive(Clone)]
pub struct Pass {
    id: Uuid,
    key: SigningKey,
    caller: Caller,
}

pub struct Session {
    pass: Pass,
    request: HttpRequest,
    /// The address that the page's script fetches to refresh the page.
    pub address: String,
    /// A message about the result of the user's last action, such as "You paused checks". The message stays on the page
    /// while the rest of the page refreshes.
    pub notice: Option<String>,
}

#[derive(Clone, Copy)]
struct SigningKey([u8; 32]);

impl SigningKey {
    /// Signs `text`. `purpose` is signed along with it, so that a signature made for one purpose is useless for
    /// another.
    fn sign(self, purpose: &str, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        hex::encode(mac.chain_update(format!("{purpose}\n{text}")).finalize().into_bytes())
    }

    fn seal(self, purpose: &str, text: &str) -> String {
        format!("{text}.{}", self.sign(purpose, text))
    }

    fn open<'a>(self, purpose: &str, sealed: &'a str) -> Option<&'a str> {
        let (text, signature) = sealed.rsplit_once('.')?;
        same(signature, &self.sign(purpose, text)).then_some(text)
    }
}

impl Pass {
    pub fn issue(request: &HttpRequest, token: &Token) -> Cookie<'static> {
        let claims = format!("{}.{}", Timestamp::now().as_second() + LIFETIME.whole_seconds(), Uuid::new_v4());
        cookie(request, SESSION, SigningKey(token.digest).seal(SESSION, &claims), LIFETIME)
    }

    pub async fn shown_by(request: &HttpRequest, state: &State) -> Result<Option<Self>, Refusal> {
        let opens = |token: &Token| {
            let (key, sealed) = (SigningKey(token.digest), request.cookie(SESSION)?);
            let (expires, id) = key.open(SESSION, sealed.value())?.split_once('.')?;
            let good =
                Timestamp::now().as_second() < expires.parse().ok()? && token.holder.role.may(Power::UseDashboard);
            good.then_some(Self { id: id.parse().ok()?, key, caller: token.holder.clone() })
        };
        let Some(pass) = state.config.borrow().api.tokens.iter().find_map(opens) else { return Ok(None) };
        Ok(state.db.used_nonce(pass.id).await?.is_none().then_some(pass))
    }
}

pub async fn require(
    state: web::Data<State>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let is_form = request.method() == Method::POST;
    let pass = match Pass::shown_by(request.request(), &state).await.map_err(Failure::from) {
        Ok(Some(pass)) => pass,
        Ok(None) => {
            let sign_in = sign_in::on_the_way_to(&request.uri().to_string());
            return Ok(request.error_response(Failure::Redirect(sign_in)));
        }
        Err(Failure::Refused { status, .. }) if is_form => {
            return Ok(request.into_response(failure::of_form(status, false)));
        }
        Err(failure) => return Ok(request.error_response(failure)),
    };
    request.extensions_mut().insert(pass.caller.clone());
    request.extensions_mut().insert(pass);
    let response = next.call(request).await?;
    let status = response.status();
    Ok(if is_form && status.is_server_error() {
        response.into_response(failure::of_form(status, true))
    } else {
        response
    })
}

impl Session {
    pub async fn end(&self, operations: &Operations) -> Result<Cookie<'static>, Refusal> {
        operations.db.use_nonce(self.pass.id, REMEMBERED_FOR).await?;
        Ok(cookie(&self.request, SESSION, String::new(), Duration::ZERO))
    }

    pub fn caller(&self) -> &Caller {
        &self.pass.caller
    }

    pub fn may(&self, power: Power) -> bool {
        self.caller().role.may(power)
    }

    /// Returns the CSRF token, which every form of this session must send back.
    pub fn csrf(&self) -> String {
        self.pass.key.sign("csrf", &self.pass.id.to_string())
    }

    /// Returns whether the requested page belongs to `section` of the navigation bar. For example, `/licenses/7`
    /// belongs to `/licenses`.
    pub fn is_in(&self, section: &str) -> bool {
        self.request.path().split('/').nth(1) == section.strip_prefix('/')
    }

    pub fn show(&self, page: &impl askama::Template) -> PageReply {
        let mut response = HttpResponse::Ok();
        if self.notice.is_some() {
            response.cookie(cookie(&self.request, NOTICE, String::new(), Duration::ZERO));
        }
        Ok(html(&mut response, page))
    }

    /// Redirects to the page `at`, and sets a cookie that makes that page show `notice` once.
    pub fn report(&self, at: &str, notice: &str) -> PageReply {
        let sealed = self.pass.key.seal(NOTICE, &hex::encode(&notice[..notice.floor_char_boundary(LONGEST_NOTICE)]));
        Ok(redirect(at).cookie(cookie(&self.request, NOTICE, sealed, Duration::MINUTE)).finish())
    }
}

impl FromRequest for Session {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let pass = request.extensions().get::<Pass>().cloned();
        let session = pass.map(|pass| {
            let notice =
                request.cookie(NOTICE).and_then(|notice| hex::decode(pass.key.open(NOTICE, notice.value())?).ok());
            let notice = notice.and_then(|bytes| String::from_utf8(bytes).ok());
            Self { pass, request: request.clone(), address: request.uri().to_string(), notice }
        });
        ready(session.ok_or_else(|| Failure::Redirect(sign_in::on_the_way_to("/"))))
    }
}

/// Builds a cookie with `SameSite=Lax`, so that a user who follows a link from another site, such as a support ticket,
/// is still signed in. `Lax` lets other sites cause only GET requests with the cookie, and no GET request carries out
/// an action.
pub fn cookie(request: &HttpRequest, name: &'static str, value: String, lifetime: Duration) -> Cookie<'static> {
    let by_https = request.connection_info().scheme().eq_ignore_ascii_case("https");
    let cookie = Cookie::build(name, value).path("/").max_age(lifetime);
    cookie.http_only(true).same_site(SameSite::Lax).secure(by_https).finish()
}

pub fn same(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

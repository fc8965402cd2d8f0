//! Who is signed in. The server keeps nothing: a cookie holds an expiry, signed under the digest of
//! a token, so it is good on every instance that has that token and for no longer than they have it.

use super::{Failure, PageReply, html, redirect, sign_in};
use crate::config::Config;
use crate::http::state::{Role, State};
use actix_web::cookie::{Cookie, SameSite, time::Duration};
use actix_web::{FromRequest, HttpRequest, HttpResponse, dev::Payload, web};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use std::future::{Ready, ready};
use subtle::ConstantTimeEq;
use uuid::Uuid;

const SESSION: &str = "entitled_session";
/// Carries a confirmation across the redirect that follows an action.
const NOTICE: &str = "entitled_notice";
const LIFETIME: Duration = Duration::hours(12);

pub struct Session {
    role: Role,
    key: Key,
    request: HttpRequest,
    /// What every form of this session sends back.
    pub csrf: String,
    pub notice: Option<String>,
}

#[derive(Clone, Copy)]
struct Key([u8; 32]);

impl Key {
    /// `purpose` keeps one kind of signature from passing as another.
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

impl Session {
    /// The cookie that signs in whoever has shown this token.
    pub fn begin(request: &HttpRequest, token: &str) -> Cookie<'static> {
        let claims = format!("{}.{}", Timestamp::now().as_second() + LIFETIME.whole_seconds(), Uuid::new_v4().simple());
        cookie(request, SESSION, Key(Sha256::digest(token).into()).seal(SESSION, &claims), LIFETIME)
    }

    pub fn end(&self) -> Cookie<'static> {
        cookie(&self.request, SESSION, String::new(), Duration::ZERO)
    }

    fn resume(request: &HttpRequest, config: &Config) -> Option<Self> {
        let sealed = request.cookie(SESSION)?;
        let mut keys = [(Role::Admin, &config.api.admin_tokens), (Role::Read, &config.api.read_tokens)]
            .into_iter()
            .flat_map(|(role, tokens)| tokens.digests().iter().map(move |&digest| (role, Key(digest))));
        let (role, key, claims) = keys.find_map(|(role, key)| Some((role, key, key.open(SESSION, sealed.value())?)))?;
        let expires: i64 = claims.split_once('.')?.0.parse().ok()?;
        let notice = request.cookie(NOTICE).and_then(|notice| hex::decode(key.open(NOTICE, notice.value())?).ok());
        (Timestamp::now().as_second() < expires).then(|| Self {
            role,
            key,
            request: request.clone(),
            csrf: key.sign("csrf", claims),
            notice: notice.and_then(|bytes| String::from_utf8(bytes).ok()),
        })
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Whether the page belongs under this entry of the navigation.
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

    /// Redirects to a page, which shows the notice once.
    pub fn confirm(&self, at: &str, notice: &str) -> PageReply {
        let sealed = self.key.seal(NOTICE, &hex::encode(notice));
        Ok(redirect(at).cookie(cookie(&self.request, NOTICE, sealed, Duration::MINUTE)).finish())
    }
}

impl FromRequest for Session {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let state = request.app_data::<web::Data<State>>();
        let session = state.and_then(|state| Self::resume(request, &state.config.borrow()));
        ready(session.ok_or_else(|| Failure::SignedOut { sign_in_at: sign_in::address(request.path()) }))
    }
}

/// The listener speaks plain HTTP, so only a proxy's `Forwarded` or `X-Forwarded-Proto` can tell of HTTPS.
pub fn cookie(request: &HttpRequest, name: &'static str, value: String, lifetime: Duration) -> Cookie<'static> {
    let by_https = request.connection_info().scheme().eq_ignore_ascii_case("https");
    let cookie = Cookie::build(name, value).path("/").max_age(lifetime);
    cookie.http_only(true).same_site(SameSite::Strict).secure(by_https).finish()
}

pub fn same(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

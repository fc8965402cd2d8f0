//! Forms and filters. No error quotes a value, which may be a key or a token.

use super::Failure;
use super::session::{Session, same};
use super::widgets::Pager;
use actix_web::{FromRequest, HttpRequest, ResponseError, dev::Payload, http::StatusCode, web};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use std::future::{Ready, ready};
use std::{collections::HashMap, time::Duration};
use url::form_urlencoded;

const MAX_FORM: usize = 16 * 1024;
const FORM_WITHIN: Duration = Duration::from_secs(5);

type Reading<T> = LocalBoxFuture<'static, actix_web::Result<T>>;

/// A form's fields, whoever sent it.
pub struct Fields(HashMap<String, String>);

/// A form that one of the session's own pages sent.
pub struct Submission {
    pub session: Session,
    pub fields: Fields,
}

/// A submission by an admin.
pub struct Action(pub Submission);

/// The query of a listing. A field that was left empty filters nothing.
pub struct Filter<T> {
    pub given: T,
    without_cursor: String,
}

pub fn form_limits() -> web::FormConfig {
    web::FormConfig::default().limit(MAX_FORM).error_handler(|error, _| {
        Failure::new(error.status_code(), "the form must be URL-encoded, and at most 16 KiB").into()
    })
}

impl Fields {
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    pub fn carry(&self, csrf: &str) -> bool {
        !csrf.is_empty() && same(self.get("csrf"), csrf)
    }
}

impl FromRequest for Fields {
    type Error = actix_web::Error;
    type Future = Reading<Self>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        // SameSite lets a sibling subdomain or another port through, and those can plant cookies too.
        let foreign = request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin");
        let form = tokio::time::timeout(FORM_WITHIN, web::Form::<HashMap<_, _>>::from_request(request, payload));
        Box::pin(async move {
            if foreign {
                Err(Failure::new(StatusCode::FORBIDDEN, "another site sent this form; use the dashboard's own"))?;
            }
            let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the whole form must arrive within 5 s");
            Ok(Self(form.await.map_err(late)??.into_inner()))
        })
    }
}

impl FromRequest for Submission {
    type Error = actix_web::Error;
    type Future = Reading<Self>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (session, fields) = (Session::extract(request), Fields::from_request(request, payload));
        Box::pin(async move {
            let (session, fields) = (session.await?, fields.await?);
            if !fields.carry(&session.csrf) {
                Err(Failure::new(StatusCode::FORBIDDEN, "this form is out of date; reload its page and try again"))?;
            }
            Ok(Self { session, fields })
        })
    }
}

impl FromRequest for Action {
    type Error = actix_web::Error;
    type Future = Reading<Self>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let submission = Submission::from_request(request, payload);
        Box::pin(async move {
            let submission = submission.await?;
            if !submission.session.is_admin() {
                Err(Failure::new(StatusCode::FORBIDDEN, "a read token cannot change anything; use an admin token"))?;
            }
            Ok(Self(submission))
        })
    }
}

impl<T: DeserializeOwned> FromRequest for Filter<T> {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let query_without = |unwanted: &str| {
            let pairs = form_urlencoded::parse(request.query_string().as_bytes());
            let kept = pairs.filter(|(name, value)| !value.is_empty() && name != unwanted);
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish()
        };
        let unreadable =
            |_| Failure::new(StatusCode::BAD_REQUEST, "the filter cannot be read; use the page's own form");
        let given = serde_urlencoded::from_str(&query_without("")).map_err(unreadable);
        ready(given.map(|given| Self { given, without_cursor: query_without("after") }))
    }
}

impl<T> Filter<T> {
    pub fn narrows(&self) -> bool {
        !self.without_cursor.is_empty()
    }

    /// `after` is this page's cursor, and `next` the following one's.
    pub fn pager(&self, after: Option<impl Sized>, next: Option<&str>) -> Pager {
        let first = format!("?{}", self.without_cursor);
        Pager { next: next.map(|cursor| format!("{first}&after={cursor}")), first: after.map(|_| first) }
    }
}

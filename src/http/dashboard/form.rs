//! Reads the dashboard's submitted forms, and makes sure that a form which is submitted twice takes effect only once.
//! No error message quotes a field's value, because the value may be a license key or a token.

use super::Failure;
use super::search::TOO_LONG;
use super::session::{REMEMBERED_FOR, Session, same};
use crate::db::DbError;
use crate::operations::{Operations, Result, invalid, waiting::WaitLimit};
use actix_web::error::UrlencodedError;
use actix_web::{FromRequest, HttpRequest, ResponseError, dev::Payload, http::StatusCode, web};
use futures_util::future::LocalBoxFuture;
use std::{collections::HashMap, future, time::Duration};
use uuid::Uuid;

const MAX_FORM: usize = 16 * 1024;
const FORM_WITHIN: Duration = Duration::from_secs(5);
const TWIN_ENDS_WITHIN: Duration = Duration::from_secs(25);

type Extraction<T> = LocalBoxFuture<'static, actix_web::Result<T>>;

/// The fields of a form, before its session and CSRF token have been checked.
pub struct Fields(HashMap<String, String>);

/// A submitted form with a valid CSRF token, which proves that the form came from a page of the signed-in session.
pub struct Form {
    pub session: Session,
    pub operations: Operations,
    pub fields: Fields,
}

pub fn limits() -> web::FormConfig {
    web::FormConfig::default().limit(MAX_FORM).error_handler(|error, request| match error {
        UrlencodedError::Overflow { .. } if request.path() == "/search" => Failure::Redirect(TOO_LONG.into()).into(),
        _ => Failure::new(error.status_code(), "the form must be URL-encoded, and at most 16 KiB").into(),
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

impl Form {
    /// Runs `work` only once, even if the same form is submitted several times or to several instances. The first
    /// request records the form's nonce (the field `once`) in the database. A repeated request finds the nonce there,
    /// waits for up to `TWIN_ENDS_WITHIN`, and returns the first request's result. If `work` fails, the nonce is
    /// released, so that a repeated request can try again.
    pub async fn once<W>(&self, work: impl FnOnce(Operations) -> W) -> Result<String>
    where
        W: Future<Output = Result<String>> + 'static,
    {
        let id: Uuid =
            self.fields.get("once").parse().map_err(|_| invalid("the form", "is out of date; reload its page"))?;
        let (db, work) = (self.operations.db.clone(), work(self.operations.clone()));
        // Run the work as a separate task, so that it finishes even if this request is dropped. When the user clicks
        // the button twice, the browser hangs up on the first request, which would otherwise cancel the work halfway.
        let first_or_twin = actix::spawn(async move {
            let mut wait_limit = WaitLimit::new(TWIN_ENDS_WITHIN, future::pending());
            while !db.use_nonce(id, REMEMBERED_FOR).await? {
                if let Some(result) = db.used_nonce(id).await?.and_then(|nonce| nonce.result) {
                    return Ok(result);
                } else if !wait_limit.pause(Duration::from_millis(20)).await {
                    return Err(invalid("the form", "was sent already; reload its page to see what came of it"));
                }
            }
            let result = work.await;
            match &result {
                Ok(result) => db.set_nonce_result(id, result).await?,
                Err(_) => db.release_nonce(id).await?,
            }
            result
        });
        first_or_twin.await.map_err(|_| DbError::Unavailable("entitled is stopping".into()))?
    }
}

impl FromRequest for Fields {
    type Error = actix_web::Error;
    type Future = Extraction<Self>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        // Refuse the form if the browser says that it comes from another origin. `SameSite` cookies are not enough
        // protection, because browsers count a sibling subdomain or another port as the same site. A page there could
        // submit a form with our cookies, and could even set those cookies.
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

impl FromRequest for Form {
    type Error = actix_web::Error;
    type Future = Extraction<Self>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let parts = <(Session, Operations, Fields)>::from_request(request, payload);
        Box::pin(async move {
            let (session, operations, fields) = parts.await?;
            if !fields.carry(&session.csrf()) {
                Err(Failure::new(StatusCode::FORBIDDEN, "this form is out of date; reload its page and try again"))?;
            }
            Ok(Self { session, operations, fields })
        })
    }
}

//! Bounds the memory that large replies hold while their clients read them.

use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::{ResponseError, middleware::Next};
use futures_util::stream;
use std::convert::Infallible;
use tokio::sync::Semaphore;

/// A reply up to this size, such as the usual answer about access, fits in its connection's own buffer and does not
/// count against the budget.
const PIECE: usize = 16 * 1024;
/// The most bytes of large replies that clients have yet to read. A reply that does not fit gets 503.
static UNSENT_BYTES: Semaphore = Semaphore::const_new(32 * 1024 * 1024);

pub async fn hold(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    let size = match response.response().body().size() {
        BodySize::Sized(size) if size > PIECE as u64 => size,
        _ => return Ok(response),
    };
    let Ok(share) = UNSENT_BYTES.try_acquire_many(size.try_into().unwrap_or(u32::MAX)) else {
        return Ok(
            response.into_response(super::api::busy("too many large replies are waiting to be read").error_response())
        );
    };
    // Send the body in pieces. Otherwise the connection would copy the whole body into its buffer, and the reply's
    // share of the budget would be released while the memory is still in use.
    Ok(response.map_body(|_, body| match body.try_into_bytes() {
        Err(body) => body,
        Ok(bytes) => {
            let pieces = (0..bytes.len()).step_by(PIECE).map(move |start| {
                let _held = &share;
                Ok::<_, Infallible>(bytes.slice(start..bytes.len().min(start + PIECE)))
            });
            SizedStream::new(size, stream::iter(pieces)).boxed()
        }
    }))
}

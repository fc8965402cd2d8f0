//! This middleware limits the total memory taken up by large replies that clients have not finished reading.

use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::{ResponseError, middleware::Next};
use futures_util::stream;
use std::convert::Infallible;
use tokio::sync::Semaphore;

/// The size of the pieces in which a large reply is sent. A reply up to this size, such as the usual answer about an
/// account's access, fits in its connection's own buffer, so it is not counted in `UNSENT_BYTES`.
const PIECE: usize = 16 * 1024;
/// The memory budget for large replies, with one permit for each byte. A reply holds its permits until it has been
/// sent. If too few permits are left, the client gets 503 instead of the reply.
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
    // Send the body as a stream of pieces. The stream owns `share`, so the permits are held until the last piece is
    // sent. If the body were one piece, the connection could copy all of it into a buffer and drop the stream. That
    // would release the permits while the buffer still used the memory.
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

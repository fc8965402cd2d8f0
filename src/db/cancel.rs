//! Sends a cancel request to Postgres, and keeps the request's socket open until the server closes it, as libpq does.
//!
//! The driver's own way of cancelling is not used, because it closes the socket as soon as the request is written.
//! PgBouncer 1.18 then drops the request, or crashes.

use super::connect::Connector;
use futures_util::future::{BoxFuture, join_all};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::Host;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{CancelToken, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_PORT: u16 = 5432;
/// How long to wait for the server to close the socket. PgBouncer by default gives up on a cancel request after 10
/// seconds, and this limit is twice that.
const CLOSED_WITHIN: Duration = Duration::from_secs(20);

/// Asks Postgres to cancel a connection's statement. The driver does not tell which server address a connection uses,
/// so the request goes to every address to which we have a connection open. That is nearly always one address. A
/// request that reaches the wrong server does no harm, because that server does not know the request's secret key.
pub async fn send(token: &CancelToken, connector: &Connector) {
    let requests = connector.addresses_in_use().into_iter().map(|address| {
        let request = send_to(address, token.clone(), connector.tls.clone());
        // The request runs as a separate task, so that its socket stays open even if the caller stops waiting.
        tokio::spawn(tokio::time::timeout(CLOSED_WITHIN, request))
    });
    join_all(requests).await;
}

async fn send_to(address: Arc<Config>, token: CancelToken, tls: MakeRustlsConnect) -> io::Result<()> {
    let port = address.get_ports().first().copied().unwrap_or(DEFAULT_PORT);
    let name = match address.get_hosts().first() {
        Some(Host::Tcp(name)) => name,
        _ => "",
    };
    match (address.get_hostaddrs().first(), address.get_hosts().first()) {
        (Some(&ip), _) => send_over(TcpStream::connect((ip, port)).await?, name, token, tls).await,
        (None, Some(Host::Unix(directory))) => {
            let socket = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await?;
            send_over(socket, name, token, tls).await
        }
        (None, _) => send_over(TcpStream::connect((name, port)).await?, name, token, tls).await,
    }
}

async fn send_over<S>(socket: S, name: &str, token: CancelToken, mut tls: MakeRustlsConnect) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let Ok(handshake) = MakeTlsConnect::<Lingering<S>>::make_tls_connect(&mut tls, name);
    token.cancel_query_raw(Lingering(socket), LingeringTls(handshake)).await.map_err(io::Error::other)
}

/// A stream whose shutdown sends nothing, and waits until the server has closed the stream.
struct Lingering<S>(S);

/// A TLS handshake that wraps the encrypted stream in `Lingering` too. Otherwise shutting the stream down would send
/// TLS's `close_notify` message, which PgBouncer treats as a closed socket.
struct LingeringTls<T>(T);

impl<S, T: TlsConnect<S, Future: Send + 'static>> TlsConnect<S> for LingeringTls<T> {
    type Stream = Lingering<T::Stream>;
    type Error = T::Error;
    type Future = BoxFuture<'static, Result<Self::Stream, T::Error>>;

    fn connect(self, socket: S) -> Self::Future {
        let handshake = self.0.connect(socket);
        Box::pin(async { handshake.await.map(Lingering) })
    }
}

impl<S: TlsStream + Unpin> TlsStream for Lingering<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let mut ignored = [0; 256];
        loop {
            let mut buffer = ReadBuf::new(&mut ignored);
            ready!(self.as_mut().poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

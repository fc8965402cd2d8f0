//! The two HTTP listeners. The public listener takes only webhooks. The private listener serves the API, the dashboard
//! and the monitoring routes.

mod api;
mod dashboard;
mod guard;
mod monitoring;
mod refusal;
mod reply_budget;
mod state;
mod webhooks;

pub use state::State;

use crate::actors::ingest::Ingest;
use crate::config::{Config, Live};
use crate::sandbox::shop::Shop;
use actix::Addr;
use actix_web::dev::{Server, Service};
use actix_web::{App, HttpServer, http::Method, middleware, web};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

/// A request gets 408 if its request line and headers take longer than this to arrive.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// The most open connections to one listener. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 8192;
const MAX_WEBHOOK_THREADS: usize = 4;
/// How long a shutdown waits for open requests. This is longer than `webhooks::ANSWER_WITHIN`, so a webhook that is
/// being handled still gets its response.
const SHUTDOWN_SECONDS: u64 = 8;

pub fn serve_webhooks(listeners: Vec<TcpListener>, config: Live, ingest: Addr<Ingest>) -> io::Result<Server> {
    let tls = tls(&config, |config| config.webhooks.tls.clone());
    let threads = thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, MAX_WEBHOOK_THREADS));
    let app = move || {
        App::new()
            .app_data(web::Data::new(webhooks::Receiver::new(config.clone(), ingest.clone())))
            .default_service(web::to(webhooks::receive))
    };
    let server = HttpServer::new(app)
        .workers(threads)
        .max_connections(MAX_CONNECTIONS / threads)
        // After refusing a request, close its connection at once, without waiting for the client to hang up. While it
        // waited, the connection would keep its buffers in memory.
        .client_disconnect_timeout(Duration::ZERO)
        .client_request_timeout(HEAD_TIMEOUT)
        .tcp_nodelay(true)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .disable_signals();
    let server = listeners.into_iter().try_fold(server, |server, listener| match tls.clone() {
        Some(tls) => server.listen_rustls_0_23(listener, tls),
        None => server.listen(listener),
    });
    Ok(server?.run())
}

/// Starts the private listener. It runs on one thread, which also owns the API's connections to the database.
pub fn serve_api(listeners: Vec<TcpListener>, state: State, shop: Option<Arc<Shop>>) -> io::Result<Server> {
    let tls = tls(&state.config, |config| config.api.tls.clone());
    let state = web::Data::new(state);
    let app = move || {
        App::new()
            .app_data(state.clone())
            .wrap(middleware::from_fn(reply_budget::hold))
            // Route a HEAD request as a GET. The connection still knows that the request was a HEAD, and sends no body.
            .wrap_fn(|mut request, routes| {
                if request.method() == Method::HEAD {
                    request.head_mut().method = Method::GET;
                }
                routes.call(request)
            })
            .configure(monitoring::routes)
            .configure(api::routes)
            .configure(|app| shop.iter().for_each(|shop| api::dev::routes(app, shop.clone())))
            .configure(dashboard::routes)
    };
    let server = HttpServer::new(app)
        .workers(1)
        .max_connections(MAX_CONNECTIONS)
        .client_request_timeout(HEAD_TIMEOUT)
        // Close the connection when the client closes its sending side. Otherwise a long-polling request would keep its
        // connection open after the client has gone.
        .h1_allow_half_closed(false)
        .keep_alive(Duration::from_secs(75))
        .tcp_nodelay(true)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .disable_signals();
    let server = listeners.into_iter().try_fold(server, |server, listener| match tls.clone() {
        Some(tls) => server.listen_rustls_0_23(listener, tls),
        None => server.listen(listener),
    });
    Ok(server?.run())
}

type CertificateIn = fn(&Config) -> Option<Arc<CertifiedKey>>;

fn tls(config: &Live, certificate: CertificateIn) -> Option<rustls::ServerConfig> {
    certificate(&config.borrow())?;
    Some(crate::tls::server_config(Arc::new(LiveCertificate(config.clone(), certificate))))
}

/// Reads the TLS certificate from the current configuration at each handshake, so that a renewed certificate is used as
/// soon as the configuration is reloaded.
struct LiveCertificate(Live, CertificateIn);

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.1(&self.0.borrow())
    }
}

impl fmt::Debug for LiveCertificate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("LiveCertificate")
    }
}

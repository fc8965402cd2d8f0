//! The routes for health, readiness and metrics. They need no token.

use super::State;
use crate::model::{Caller, Health, ProblemKind, Role, StoreStatus, Word};
use crate::operations::stores::Status;
use crate::telemetry::metrics::{ByKind, ByReason, ByStore, METRICS};
use actix_web::{HttpResponse, web};
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::time::Duration;
use tokio::time::timeout;

const READY_WITHIN: Duration = Duration::from_secs(3);
/// How long a request for `/metrics` waits for the database. This is under Prometheus's default timeout of 10 s, so
/// that when the database hangs, Prometheus still gets a response, which reports that the database is down.
const GAUGES_WITHIN: Duration = Duration::from_secs(8);

type GaugeValue = fn(&StoreStatus) -> i64;

/// The name, help text and value of each gauge that is reported per store. The values come from the shared database, so
/// instances with the same settings report the same values.
const GAUGES: [(&str, &str, GaugeValue); 10] = [
    ("loss_alarm", "Customers that have lost access, while so many have that the alarm is raised", |status| {
        status.loss_alarm.as_ref().map_or(0, |losses| losses.count)
    }),
    ("backlog", "Open inbox rows", |status| status.backlog),
    ("backlog_age_seconds", "Age of the oldest open row that is not a background one", |status| {
        status.backlog_age_seconds
    }),
    ("failed_unresolved", "Failed rows whose licenses have had no verdict since", |status| status.failed_unresolved),
    ("breaker_open", "1 while the store is left alone but for probes", |status| status.down_since.is_some().into()),
    ("paused", "1 while an operator holds the store's checks", |status| status.paused_at.is_some().into()),
    ("denials_unconfirmed", "1 while the store denies every license that was valid", |status| {
        status.denials_unconfirmed.into()
    }),
    ("stale_licenses", "Licenses that are overdue or whose last attempt gave no verdict", |status| status.stale),
    ("grace_ending_licenses", "Licenses that lose access within a day unless the store answers", |status| {
        status.grace_ending
    }),
    ("grace_expired_licenses", "Licenses locked out because grace ran out", |status| status.grace_expired),
];

pub fn routes(app: &mut web::ServiceConfig) {
    app.route("/healthz", web::get().to(health))
        .route("/readyz", web::get().to(readiness))
        .route("/metrics", web::get().to(metrics));
}

async fn health(state: web::Data<State>) -> HttpResponse {
    match timeout(READY_WITHIN, state.actors.ping()).await {
        Ok(Ok(())) => HttpResponse::Ok().body("ok\n"),
        _ => HttpResponse::ServiceUnavailable().body("an actor does not answer\n"),
    }
}

async fn readiness(state: web::Data<State>) -> HttpResponse {
    let (db, watched) = (state.reads.db(), state.actors.latest.borrow().database_error.is_none());
    let obstacle = match timeout(READY_WITHIN, db.server_settings()).await {
        _ if *state.stopping.borrow() => "stopping",
        Ok(Ok(_)) if !state.db.schema_known() => "the database is not migrated yet",
        Ok(Ok(_)) if watched => return HttpResponse::Ok().body("ready\n"),
        Ok(Ok(_)) => "the database takes no writes",
        _ => "the database is unavailable",
    };
    HttpResponse::ServiceUnavailable().body(format!("{obstacle}\n"))
}

async fn metrics(state: web::Data<State>) -> actix_web::Result<HttpResponse> {
    let config = state.config.borrow().clone();
    let operations = state.operations(Caller { name: "metrics".into(), role: Role::Read });
    let status = timeout(GAUGES_WITHIN, operations.status()).await.ok().and_then(Result::ok);
    let statuses = Vec::from_iter(status.iter().flat_map(|status| &status.stores).map(|store| &store.status));
    let mut registry = Registry::with_prefix("entitled");
    config.stores.keys().for_each(|store| METRICS.start_at_zero(store));
    METRICS.register(&mut registry);

    let (health, problems) = (Gauge::<i64>::default(), Family::<ByKind, Gauge>::default());
    let is_up = status.is_some() && state.actors.latest.borrow().database_error.is_none();
    health.set(status.as_ref().filter(|_| is_up).map_or(Health::Critical, |status| status.health) as i64);
    if !is_up {
        problems
            .get_or_create(&ByKind { store: "".into(), kind: ProblemKind::Database.word() })
            .set(Health::Critical as i64);
    }
    for (store, problem) in status.iter().flat_map(Status::all_problems) {
        problems
            .get_or_create(&ByKind { store: store.unwrap_or_default().into(), kind: problem.kind.word() })
            .set(problem.health as i64);
    }
    registry.register("health", "As `status` judges it: 0 ok, 1 warning, 2 critical", health);
    registry.register("problem", "Each problem that `status` names: 1 warning, 2 critical", problems);

    let database_up = Gauge::<i64>::default();
    database_up.set(is_up.into());
    registry.register("database_up", "1 while this instance can write to the database", database_up);
    for (name, help, reading) in GAUGES {
        let gauges = Family::<ByStore, Gauge>::default();
        for status in statuses.iter().filter(|status| status.configured) {
            gauges.get_or_create(&ByStore { store: status.store.as_str().into() }).set(reading(status));
        }
        registry.register(name, help, gauges);
    }
    let licenses = Family::<ByReason, Gauge>::default();
    for status in statuses.iter().filter(|status| status.configured) {
        for (reason, &count) in &status.licenses {
            licenses.get_or_create(&ByReason { store: status.store.as_str().into(), reason: reason.word() }).set(count);
        }
    }
    registry.register("licenses", "Licenses by why they have access, or none", licenses);
    let mut text = String::new();
    prometheus_client::encoding::prometheus_text::encode(&mut text, &registry)
        .map_err(actix_web::error::ErrorInternalServerError)?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}

//! The `doctor` command. It checks the configuration and the database, and makes a test call to each store that is not
//! paused. It changes no license or setting.

use super::CommandContext;
use super::output::{self, Format};
use crate::config::{Config, Store};
use crate::db::limits::ConnectionLimit;
use crate::db::migrate::KNOWN_VERSION;
use crate::model::{Health, ProblemKind, Reading, Word};
use crate::operations::Operations;
use crate::operations::{probe::Probe, stores::StoreReport};
use crate::time::duration;
use crate::time::words::counted;
use Health::{Critical, Ok as Fine, Warning};
use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, path::Path};

const STORES_AT_ONCE: usize = 16;
/// The lowest value that `database.connections` takes.
const FEWEST_CONNECTIONS: i32 = 6;
const SHORTEST_SECRET: usize = 16;

#[derive(Serialize)]
struct Diagnosis {
    health: Health,
    check: String,
    detail: String,
    #[serde(skip)]
    kind: Option<ProblemKind>,
}

fn diagnosis(health: Health, check: impl Into<String>, detail: impl ToString) -> Diagnosis {
    Diagnosis { health, check: check.into(), detail: detail.to_string(), kind: None }
}

#[derive(Serialize)]
struct DoctorReport {
    health: Health,
    findings: Vec<Diagnosis>,
}

pub async fn run(path: &Path, format: Format) -> Result<ExitCode> {
    let context = CommandContext::unchecked(Config::load(path)?, super::REPORT_TIMEOUT)?;
    let operations = &context.operations;
    let mut findings = configuration(&operations.config);
    let statuses = database(operations, &mut findings).await.unwrap_or_else(|error| {
        findings.push(diagnosis(Critical, "database", error));
        Vec::new()
    });
    let status_of = |store: &Store| statuses.iter().find(|report| *report.status.store == *store.id);
    let stores = operations.config.stores.values().map(|store| examine(operations, store, status_of(store)));
    findings.extend(stream::iter(stores).buffered(STORES_AT_ONCE).concat().await);

    findings.sort_by_key(|finding| std::cmp::Reverse(finding.health));
    // An `Unserved` problem (no running instance checks a store's licenses) does not make the command fail. Operators
    // also run `doctor` just before they start the daemon, and every store has that problem then.
    let fails =
        findings.iter().any(|finding| finding.health == Critical && finding.kind != Some(ProblemKind::Unserved));
    let report = DoctorReport { health: findings.iter().map(|finding| finding.health).max().unwrap_or(Fine), findings };
    format.print(&report, |report| {
        output::table(
            None,
            report
                .findings
                .iter()
                .map(|found| [found.health.word().to_owned(), found.check.clone(), found.detail.clone()]),
        )
    })?;
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn configuration(config: &Config) -> Vec<Diagnosis> {
    let mut findings = vec![diagnosis(Fine, "configuration", format!("{} is valid", config.path.display()))];
    findings.extend(config.check_credentials().err().map(|error| diagnosis(Critical, "secrets", error.problem)));
    if config.stores.is_empty() {
        findings.push(diagnosis(Warning, "configuration", "no store is configured; add a [stores.NAME] table"));
    }
    if config.api.listen.ip().is_unspecified() && config.api.tls.is_none() {
        findings.push(diagnosis(
            Warning,
            "configuration",
            "api.listen takes plain HTTP on every address; bind it to a private one, or set api.tls_cert_file",
        ));
    }
    let before = findings.len();
    for path in &config.missing_token_files {
        findings.push(diagnosis(
            Warning,
            "secrets",
            format!(
                "{} is gone, so it admits nobody; restore it, or take its token out of the settings",
                path.display()
            ),
        ));
    }
    for file in &config.secret_files {
        let path = file.path.display();
        if fs::metadata(&file.path).is_ok_and(|metadata| metadata.mode() & 0o004 != 0) {
            findings.push(diagnosis(
                Warning,
                "secrets",
                format!("anyone on this machine can read {path}; run `chmod 600 {path}`"),
            ));
        }
        if file.shortest_line < SHORTEST_SECRET {
            findings.push(diagnosis(
                Warning,
                "secrets",
                format!("{path} is short enough to guess; replace it with `openssl rand -hex 32`"),
            ));
        }
    }
    if findings.len() == before {
        findings.push(diagnosis(Fine, "secrets", "every secret and token is private and long enough"));
    }
    findings
}

async fn database(operations: &Operations, findings: &mut Vec<Diagnosis>) -> Result<Vec<StoreReport>> {
    let db = &operations.db;
    let (version, server) = (db.schema_version().await?, db.server_settings().await?);
    findings.push(diagnosis(Fine, "database", format!("Postgres {}", server.version)));
    if !server.autovacuum {
        findings.push(diagnosis(Warning, "database", "autovacuum is off, so the inbox will slow down; turn it on"));
    }
    if server.fsync && server.full_page_writes {
        findings.push(diagnosis(Fine, "durability", "fsync and full_page_writes are on"));
    } else if !server.full_page_writes && !operations.config.durable_without_fsync {
        findings.push(diagnosis(
            Warning,
            "durability",
            "full_page_writes is off, which only some file systems make safe",
        ));
    }
    findings.extend(db.connection_limits().await?.iter().filter_map(|limit| too_low(limit, &operations.config)));
    if let Some(grant) = db.missing_temporary_grant().await? {
        let effect = "so imports fail, and /readyz misses a full disk or an absent standby";
        let detail = format!("the role may not make temporary tables, {effect}; as an administrator, run {grant}");
        findings.push(diagnosis(Warning, "database", detail));
    }
    if version < KNOWN_VERSION {
        if version == 0 {
            server.check_fit()?;
        }
        let detail = format!("version {version}; `entitled serve` or `entitled migrate` brings it to {KNOWN_VERSION}");
        findings.push(diagnosis(Warning, "schema", detail));
        let problems = operations.database_problems().await?;
        findings.extend(problems.iter().map(|problem| diagnosis(problem.health, "database", problem)));
        return Ok(Vec::new());
    }
    findings.push(diagnosis(Fine, "schema", format!("version {version}")));

    let status = operations.status().await?;
    findings.insert(0, diagnosis(Fine, "access", &status.access));
    for (store, problem) in status.all_problems() {
        let check = store.map_or("all stores".into(), |store| format!("store {store}"));
        findings.push(Diagnosis { kind: Some(problem.kind), ..diagnosis(problem.health, check, problem) });
    }
    Ok(status.stores)
}

/// Returns a warning if `limit` leaves too few Postgres connections for entitled. The daemon needs as many as
/// `database.connections` says, and a command such as `entitled status` needs one more.
fn too_low(limit: &ConnectionLimit, config: &Config) -> Option<Diagnosis> {
    let ConnectionLimit { scope, name, allowed, used_by_others } = limit;
    let pools = config.connections;
    // The 2 stands for two connections outside the pools: one stores deliveries, and one watches whether the database
    // works.
    let wanted = (2 + pools.gate + pools.requests + pools.checks.unwrap_or(0) + pools.chores) as i32;
    let room = limit.left() - 1;
    if room >= wanted {
        return None;
    }
    let raise = match scope.as_str() {
        "server" => format!("raise max_connections by {}", wanted - room),
        _ => format!("run ALTER {} {name} CONNECTION LIMIT {}", scope.to_uppercase(), allowed + wanted - room),
    };
    let lower =
        if room >= FEWEST_CONNECTIONS { format!("set database.connections = {room}, or ") } else { String::new() };
    let others = if *used_by_others > 0 { format!(" and other clients use {used_by_others}") } else { String::new() };
    let detail = format!(
        "the {scope}'s limit is {allowed}{others}, too few for database.connections = {wanted} and a command, so \
         requests and checks take turns; {lower}{raise}"
    );
    Some(diagnosis(Warning, "connections", detail))
}

async fn examine(operations: &Operations, store: &Store, report: Option<&StoreReport>) -> Vec<Diagnosis> {
    let status = report.map(|report| &report.status);
    let check = format!("store {}", store.id);
    if status.is_some_and(|status| status.paused_at.is_some()) {
        return vec![diagnosis(
            Warning,
            check,
            "paused, so it was not called; `entitled store probe` calls it all the same",
        )];
    }
    let started = Instant::now();
    let probe = match operations.ask_store(&store.id, None).await {
        Ok(probe) => probe,
        Err(_) => Probe::with_made_up_key(store).await,
    };
    let (call_took, domain) = (started.elapsed(), &store.client.endpoint().client_domain);
    let route = match (&probe.read.cause, probe.license) {
        (Some(cause), _) => {
            // A failed test call is critical, unless the store's status already has a problem about failing calls. In
            // that case the call is reported with that problem's severity, because one more failure tells nothing new.
            let about_calls = [ProblemKind::StoreDown, ProblemKind::Throttled, ProblemKind::Stale];
            let known =
                report.and_then(|report| report.problems.iter().find(|problem| about_calls.contains(&problem.kind)));
            diagnosis(known.map_or(Critical, |problem| problem.health), &check, cause)
        }
        (None, None) if probe.read.reading == Reading::Valid => diagnosis(
            Critical,
            &check,
            "it calls a made-up key valid; check validate_url, and any cache in front of it",
        ),
        (None, Some(id)) if probe.read.bare && probe.was_valid == Some(true) => {
            let remedy =
                format!("check that client_domain ({domain}) is what it was activated with, and the store's database");
            diagnosis(
                Critical,
                &check,
                format!("it denies license {id}, which was valid, and gives no status; {remedy}"),
            )
        }
        (None, _) => {
            diagnosis(Fine, &check, format!("TLS and route are good: {} gave a verdict", store.client.endpoint().url))
        }
    };

    let licenses = status.map_or(0, |status| status.licenses.values().sum());
    let by_concurrency =
        if probe.read.cause.is_none() { store.concurrency as f64 / call_took.as_secs_f64() } else { f64::MAX };
    let sweep = Duration::try_from_secs_f64(
        licenses as f64
            / status.and_then(|status| status.throttled_to).unwrap_or(store.calls_per_second).min(by_concurrency),
    )
    .unwrap_or(Duration::MAX);
    // Checking all licenses must fit into 7/8 of `sweep_interval`, because that is the average time between two checks
    // of a license. Each check is scheduled early by up to a quarter of the interval, so by an eighth on average.
    let allowed = operations.config.checks.sweep_interval.mul_f64(7.0 / 8.0);
    let takes = format!("a sweep of {} takes {}", counted(licenses, "license"), duration::display(sweep));
    let pace = if sweep <= allowed {
        diagnosis(Fine, check, takes)
    } else {
        diagnosis(
            Critical,
            check,
            format!("{takes}, too long for sweep_interval; raise that, calls_per_second or concurrency"),
        )
    };
    let has_been_valid =
        probe.read.reading == Reading::Valid || status.is_some_and(|status| status.has_licenses && !status.never_valid);
    let never_valid = probe.answer.filter(|_| !has_been_valid).map(|answer| {
        let (key, remedy) = match probe.license {
            Some(id) => (
                format!("license {id}"),
                format!("check client_domain ({domain}), and run `entitled store probe {}`", store.id),
            ),
            None => ("a made-up key".to_owned(), "register one that is, and run this again".to_owned()),
        };
        diagnosis(Warning, &route.check, format!("no key has ever been valid; {remedy}. About {key} it says: {answer}"))
    });
    [route].into_iter().chain(never_valid).chain([pace]).collect()
}

use super::output::{self, Format, one_line};
use super::{CommandContext, exit};
use crate::config::Config;
use crate::model::{Health, ProblemKind, StoreStatus, Word};
use crate::operations::stores::Status;
use crate::telemetry::activity::UNKNOWN_STORE;
use crate::time::duration;
use crate::time::words::{ago, counted};
use anyhow::Result;
use std::process::ExitCode;
use std::{io, path::Path, time::Duration};

pub const NAGIOS_UNKNOWN: u8 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Print a line for Nagios, followed by details if anything is wrong, and exit 0 for OK, 1 for WARNING, 2 for
    /// CRITICAL or 3 for UNKNOWN
    #[arg(long, conflicts_with = "json")]
    nagios: bool,
    /// Print one line for each critical problem, with only its kind and store, so that the line does not change while
    /// the problem lasts
    #[arg(long, conflicts_with_all = ["json", "nagios"])]
    alerts: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(path: &Path, options: &Options) -> Result<ExitCode> {
    let status = async {
        let config =
            if options.nagios || options.alerts { Config::load_without_secrets(path) } else { Config::load(path) };
        anyhow::Ok(CommandContext::with(config?, super::REPORT_TIMEOUT).await?.operations.status().await?)
    };
    let status = status.await;
    if options.alerts {
        alerts(status)?;
        return Ok(ExitCode::SUCCESS);
    } else if options.nagios {
        return Ok(nagios(status)?.into());
    }
    options.format.print(&status?, report)?;
    Ok(ExitCode::SUCCESS)
}

fn problems(status: &Status) -> impl Iterator<Item = String> {
    status.all_problems().into_iter().map(|(store, problem)| {
        one_line(&store.map_or_else(|| problem.to_string(), |store| format!("{store}: {problem}")))
    })
}

fn alerts(status: Result<Status>) -> Result<()> {
    if status.as_ref().is_err_and(|error| exit::code(error) == exit::UNAVAILABLE) {
        return Ok(say!("{}", ProblemKind::Database)?);
    }
    for (store, problem) in status?.all_problems().iter().filter(|(_, problem)| problem.health == Health::Critical) {
        say!("{}{}", problem.kind, store.map(|store| format!(" {store}")).unwrap_or_default())?;
    }
    Ok(())
}

fn nagios(status: Result<Status>) -> io::Result<u8> {
    let status = match status {
        Ok(status) => status,
        Err(error) => {
            // A database that cannot be reached is critical, because the daemon then refuses every webhook.
            let (word, code) = if exit::code(&error) == exit::UNAVAILABLE {
                ("CRITICAL", Health::Critical as u8)
            } else {
                ("UNKNOWN", NAGIOS_UNKNOWN)
            };
            return say!("ENTITLED {word} - {}", one_line(&format!("{error:#}")).replace('|', "/")).map(|()| code);
        }
    };
    let total = |count: fn(&StoreStatus) -> i64| status.stores.iter().map(|store| count(&store.status)).sum::<i64>();
    // Nagios reads everything after a `|` as performance data, so that character is replaced.
    let mut lines = problems(&status).map(|problem| problem.replace('|', "/"));
    say!(
        "ENTITLED {} - {} | backlog={} failed={} stale={}",
        status.health.word().to_uppercase(),
        lines.next().unwrap_or_else(|| "every store is healthy".to_owned()),
        total(|store| store.backlog),
        total(|store| store.failed_unresolved),
        total(|store| store.stale),
    )?;
    if status.health != Health::Ok {
        say!("{}", status.access)?;
    }
    lines.try_for_each(|line| say!("{line}"))?;
    Ok(status.health as u8)
}

fn report(status: &Status) -> io::Result<()> {
    say!("{}\n", status.access)?;
    let rows = status.stores.iter().map(|report| {
        let store = &report.status;
        [
            store.store.clone(),
            report.health.word().to_owned(),
            store.checks().to_owned(),
            store.backlog.to_string(),
            duration::display(Duration::from_secs(store.backlog_age_seconds.unsigned_abs())),
            format!("{} ({} unresolved)", store.failed, store.failed_unresolved),
            store.stale.to_string(),
            ago(store.last_webhook_at),
            ago(store.last_verdict_at),
        ]
    });
    output::table(
        Some(["STORE", "HEALTH", "CHECKS", "BACKLOG", "AGE", "FAILED", "STALE", "LAST_WEBHOOK", "LAST_VERDICT"]),
        rows,
    )?;

    say!("")?;
    let secrets = status.stores.iter().flat_map(|report| {
        report
            .secrets
            .iter()
            .map(|secret| [report.status.store.clone(), secret.file.clone(), ago(secret.last_signed_at)])
    });
    output::table(Some(["STORE", "SECRET", "LAST_SIGNED"]), secrets)?;

    let by_store = status.stores.iter().map(|report| (report.status.store.as_str(), &report.rejections));
    let rejections =
        by_store.chain([(UNKNOWN_STORE, &status.unknown_store_rejections)]).flat_map(|(store, rejections)| {
            rejections.iter().map(move |rejection| {
                // Webhooks sent to unknown store ids are counted together, and only the latest of those ids is kept.
                // Print that id in the REASON column. In the STORE column it would suggest that all the counted
                // webhooks were sent to that one id.
                let latest = rejection.named_store.as_ref().map(|id| format!(", the latest being {id}"));
                let reason = format!("{}{}", rejection.reason, latest.unwrap_or_default());
                [store.to_owned(), rejection.count.to_string(), ago(Some(rejection.last_at)), reason]
            })
        });
    let rejections: Vec<_> = rejections.collect();
    if !rejections.is_empty() {
        say!("")?;
        output::table(Some(["STORE", "REJECTED", "LATEST", "REASON"]), rejections)?;
    }
    say!("")?;
    status.stores.iter().try_for_each(|report| remarks(&report.status))?;
    if status.health == Health::Ok {
        say!("Nothing needs attention.")
    } else {
        problems(status).try_for_each(|problem| say!("{problem}"))
    }
}

/// Prints facts about a store that an operator should know, but that do not count as problems.
fn remarks(status: &StoreStatus) -> io::Result<()> {
    let store = &status.store;
    if status.unreachable_by_webhook > 0 {
        let licenses = counted(status.unreachable_by_webhook, "license");
        say!("{store}: Webhooks cannot reach {licenses}. `entitled license import --update-only` fills in ids.")?;
    }
    if let Some(rounds) = &status.unmapped_rounds {
        let [rest, delay] = [rounds.rest_seconds, rounds.longest_delay_seconds]
            .map(|seconds| duration::display(Duration::from_secs(seconds.unsigned_abs())));
        say!(
            "{store}: Webhooks about licenses without ids cost a round of {}, at most every {rest}. \
             Such a revocation can be {delay} late.",
            counted(rounds.calls, "call")
        )?;
    }
    if status.unclear_activations > 0 {
        say!(
            "{store}: Still denied after an activation that got no clear answer: {}. \
             `entitled license check ID --activate` makes another.",
            counted(status.unclear_activations, "license")
        )?;
    }
    if status.unanswered_keys > 0 {
        say!(
            "{store}: No verdict for over an hour on {}. To see which: \
             entitled license list --store {store} --reason unverified",
            counted(status.unanswered_keys, "pasted key")
        )?;
    }
    Ok(())
}

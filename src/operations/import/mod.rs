//! Registering a file of licenses, all or nothing.

mod lines;
mod sheet;

use super::registration::{Registration, conflict};
use super::{Operations, Result, invalid};
use serde::Serialize;
use sheet::{Column, Row, Sheet};
use std::{fmt, io::Read};

const MAX_LINES_NAMED: usize = 1000;

pub struct ImportOptions<'a> {
    /// For rows that name no store of their own.
    pub store: Option<&'a str>,
    pub override_for: Option<&'a str>,
    pub transfer: bool,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Imported {
    pub created: i64,
    pub updated: i64,
    pub unchanged: i64,
    /// The headers that were not used, so that a misspelt one is noticed.
    pub ignored_columns: Vec<String>,
    pub dry_run: bool,
}

/// Names lines, and never quotes one.
#[derive(Debug, Default, thiserror::Error)]
pub struct BadFile {
    lines: Vec<(i64, String)>,
    unnamed: i64,
}

impl BadFile {
    fn add(&mut self, line: i64, problem: impl ToString) {
        if self.lines.len() < MAX_LINES_NAMED {
            self.lines.push((line, problem.to_string()));
        } else {
            self.unnamed += 1;
        }
    }

    fn at(line: i64, problem: impl ToString) -> Self {
        Self { lines: vec![(line, problem.to_string())], unnamed: 0 }
    }
}

impl fmt::Display for BadFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "nothing was imported; correct these lines and run it again:")?;
        self.lines.iter().try_for_each(|(line, problem)| write!(f, "\n  line {line}: {problem}"))?;
        if self.unnamed > 0 { write!(f, "\n  and {} more", self.unnamed) } else { Ok(()) }
    }
}

impl Operations {
    pub async fn import(&self, file: impl Read, options: &ImportOptions<'_>) -> anyhow::Result<Imported> {
        let override_for =
            options.override_for.map(|text| super::overrides::length("--override-for", text)).transpose()?;
        let mut sheet = Sheet::open(file)?;
        let default_store = options.store.or(self.config.only_store());
        match default_store {
            Some(store) => drop(self.configured_store(store)?),
            None if sheet.has(Column::Store) => {}
            None => {
                return Err(invalid("--store", "is missing, and the file has no store column; name the store").into());
            }
        }

        let mut import = self.db.begin_import().await?;
        let mut bad = BadFile::default();
        while let Some(row) = sheet.next_row()? {
            match registration(&row, default_store, options).and_then(|given| self.wanted(&given)) {
                Ok(wanted) => import.stage(row.line, &wanted).await?,
                Err(refusal) => bad.add(row.line, refusal),
            }
        }
        let contradictions = import.contradictions().await?;
        for found in &contradictions {
            let difference =
                if found.field == "license_id" { "license_id, but another key" } else { "key, but other values" };
            bad.add(found.line, format!("has line {}'s {difference}; keep the right one", found.earlier));
        }
        if contradictions.is_empty() {
            // Also when lines are bad, so that one run names every line to correct.
            let stores = Vec::from_iter(self.config.stores.values().map(AsRef::as_ref));
            let registered = import.register(&stores, override_for, bad.lines.is_empty() && !options.dry_run).await?;
            bad.unnamed += registered.conflicts - registered.conflict_lines.len() as i64;
            for (line, field) in registered.conflict_lines.iter().zip(&registered.conflict_fields) {
                bad.add(*line, conflict(*field));
            }
            if bad.lines.is_empty() {
                if !options.dry_run {
                    import.commit().await?;
                }
                let (created, updated) = (registered.created, registered.updated);
                let unchanged = registered.total - created - updated;
                return Ok(Imported {
                    created,
                    updated,
                    unchanged,
                    ignored_columns: sheet.ignored,
                    dry_run: options.dry_run,
                });
            }
        }
        bad.lines.sort();
        Err(bad.into())
    }
}

fn registration(row: &Row, default_store: Option<&str>, options: &ImportOptions) -> Result<Registration> {
    row.check_shape()?;
    let text = |column| row.cell(column).map(|cell| cell.map(str::to_owned));
    // A spreadsheet writes 7.0 or 7,00 for a number in a column formatted with decimals.
    let id = |column| -> Result<_> { Ok(row.cell(column)?.map(without_zero_decimals).into()) };
    let flag = |column| row.cell(column)?.map(|cell| yes_or_no(column, cell)).transpose();
    let store = row.cell(Column::Store)?;
    if store.is_some() && options.store.is_some() && store != options.store {
        return Err(invalid("store", "differs from --store; leave that flag out, or split the file"));
    }
    Ok(Registration {
        store: store.or(default_store).unwrap_or_default().to_owned(),
        license_key: text(Column::LicenseKey)?.unwrap_or_default(),
        license_id: id(Column::LicenseId)?,
        subscription_id: id(Column::SubscriptionId)?,
        has_subscription: flag(Column::HasSubscription)?,
        account: text(Column::Account)?,
        client_domain: text(Column::ClientDomain)?,
        installation_id: text(Column::InstallationId)?,
        transfer: flag(Column::Transfer)?.unwrap_or(options.transfer),
    })
}

/// Not three zeros, which may be thousands.
fn without_zero_decimals(number: &str) -> &str {
    [".0", ".00", ",0", ",00"].iter().find_map(|zeros| number.strip_suffix(zeros)).unwrap_or(number)
}

fn yes_or_no(column: Column, cell: &str) -> Result<bool> {
    match cell.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(invalid(column.name(), "must be true or false")),
    }
}

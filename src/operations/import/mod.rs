//! Imports licenses from a file such as a CSV. All the imported licenses are registered in one transaction.

mod lines;
mod sheet;

use super::accounts::is_nobody;
use super::registration::{Registration, conflict};
use super::{Operations, Result, invalid};
use crate::db::registration::{Import, ImportRules, Registered, ValidRegistration};
use serde::Serialize;
use sheet::{Column, Sheet, SheetRow};
use std::io::Read;

const MAX_LINES_NAMED: usize = 1000;

/// The number of passes in which `skip_conflicts` still lets a `license_id` move from one license to another. Each pass
/// skips the rows that conflict, and that can cause new conflicts. Suppose that row A gives its license a new id, and
/// row B takes that license's old id. If A is skipped, the old id stays taken, so B conflicts in the next pass. A long
/// chain of such rows would need a pass for each row, so later passes treat every move as a conflict.
const ROUNDS_WITH_MOVING_IDS: usize = 3;

#[derive(clap::Args)]
pub struct ImportOptions {
    /// The store for rows that name no store. If you give it, no row may name another store [default: the only store]
    #[arg(long)]
    store: Option<String>,
    /// Give an override to each license that has neither a verdict nor an override yet. The override has the
    /// entitlements from the file, and lasts this long, such as 7d. It normally ends early once the store calls the
    /// license valid
    #[arg(long, value_name = "DURATION")]
    override_for: Option<String>,
    /// Activate a key at the store if the store's answer shows that the key may need activating
    #[arg(long)]
    activate: bool,
    /// Move licenses to the accounts that the file names, unless a row's transfer column says otherwise
    #[arg(long)]
    transfer: bool,
    /// Update only the licenses that are already registered, and create no new licenses
    #[arg(long)]
    update_only: bool,
    /// If a row has a new key, and its license_id is an existing license's confirmed id, replace that license's key
    /// once the store calls the new key valid. No key is replaced if the file also has the old key, or if the row names
    /// another account or subscription
    #[arg(long)]
    replace_keys: bool,
    /// Report each bad row, and import the other rows. An unclosed quote or a file that is cut off still stops the
    /// import
    #[arg(long)]
    skip_conflicts: bool,
    /// Check the file and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
pub struct Imported {
    pub created: i64,
    pub updated: i64,
    pub unchanged: i64,
    /// How many keys `--update-only` left out because they are not registered.
    pub not_registered: i64,
    /// With `--activate`, how many keys an activation is requested for. Each key is activated only if the store's
    /// answer shows that the key may need activating.
    pub activations: i64,
    pub skipped: BadFile,
    /// The headers of the columns that were not used. They are reported so that a misspelt header is noticed.
    pub ignored_columns: Vec<String>,
    pub dry_run: bool,
}

/// The lines that cannot be imported. A line may contain a key, so it is named by its number and never quoted.
#[derive(Debug, Default, Serialize, thiserror::Error)]
#[error("nothing was imported; correct these lines and run it again:{}", self.list())]
pub struct BadFile {
    pub count: i64,
    /// The first `MAX_LINES_NAMED` bad lines.
    lines: Vec<BadLine>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct BadLine {
    line: i64,
    problem: String,
}

impl BadFile {
    fn add(&mut self, line: i64, problem: impl ToString) {
        self.count += 1;
        if self.lines.len() < MAX_LINES_NAMED {
            let bad = BadLine { line, problem: problem.to_string() };
            self.lines.insert(self.lines.partition_point(|other| *other < bad), bad);
        }
    }

    fn at(line: i64, problem: impl ToString) -> Self {
        let mut bad = Self::default();
        bad.add(line, problem);
        bad
    }

    fn add_conflicts(&mut self, registered: &Registered) {
        self.count += registered.conflicts - registered.conflict_lines.len() as i64;
        for (line, kind) in registered.conflict_lines.iter().zip(&registered.conflict_kinds) {
            self.add(*line, conflict(*kind));
        }
    }

    pub fn list(&self) -> String {
        let named = self.lines.iter().map(|BadLine { line, problem }| format!("\n  line {line}: {problem}"));
        let unnamed = self.count - self.lines.len() as i64;
        named.chain((unnamed > 0).then(|| format!("\n  and {unnamed} more"))).collect()
    }
}

impl Operations {
    pub async fn import(&self, file: impl Read, options: &ImportOptions) -> anyhow::Result<Imported> {
        let override_for =
            options.override_for.as_deref().map(|text| super::overrides::length("--override-for", text)).transpose()?;
        let mut sheet = Sheet::open(file)?;
        if override_for.is_none() && sheet.has(Column::Entitlements) {
            sheet.ignored.push(Column::Entitlements.name().to_owned());
        }
        let default_store = options.store.as_deref().or(self.config.only_store());
        match default_store {
            Some(store) => drop(self.configured_store(store)?),
            None if sheet.has(Column::Store) => {}
            None => {
                return Err(invalid("--store", "is missing, and the file has no store column; name the store").into());
            }
        }

        let mut import = self.db.begin_import().await?;
        let (mut bad, mut skipping) = (BadFile::default(), options.skip_conflicts);
        while let Some(row) = sheet.next_row()? {
            let whole = row.check_whole().inspect_err(|_| skipping = false);
            let read = || {
                let given = confirm_ids(self.validated(&registration(&row, default_store, options)?)?, &row)?;
                let entitlements = if override_for.is_some() { entitlements(&row)? } else { None };
                Ok(ValidRegistration { entitlements, ..given })
            };
            match whole.and_then(|()| read()) {
                Ok(given) => import.stage(row.line, &given).await?,
                Err(refusal) => bad.add(row.line, refusal),
            }
        }
        import.end_staging().await?;

        let &ImportOptions { activate, update_only, replace_keys, dry_run, .. } = options;
        let most_named = (!skipping).then_some(MAX_LINES_NAMED as i64);
        let rules = ImportRules { override_for, activate, update_only, replace_keys, ids_move: true, most_named };
        let contradicting = contradicting_lines(&import, most_named, &mut bad).await?;
        if skipping {
            import.skip(contradicting).await?;
            skip_conflicts(&import, rules, &mut bad).await?;
        } else if !contradicting.is_empty() {
            return Err(bad.into());
        }
        // If some lines are already known to be bad, nothing will be written. Still run `count`, which finds the lines
        // that conflict with registered licenses, so that one run reports those lines too.
        let acceptable = skipping || bad.count == 0;
        let registered = if acceptable && !dry_run { import.write(rules).await? } else { import.count(rules).await? };
        if !acceptable || registered.conflicts > 0 {
            bad.add_conflicts(&registered);
            return Err(bad.into());
        }
        let Registered { total, created, updated, not_registered, activations, .. } = registered;
        if !dry_run && created + updated + activations > 0 {
            let (store, detail) = (
                default_store.filter(|_| options.store.is_some() || !sheet.has(Column::Store)),
                format!("{created} new, {updated} updated") + if activate { ", to activate" } else { "" },
            );
            import.commit(store, &detail).await?;
            self.tell(crate::model::Action::Imported, store, None, detail);
        }
        let unchanged = total - created - updated;
        Ok(Imported {
            created,
            updated,
            unchanged,
            not_registered,
            activations,
            skipped: bad,
            ignored_columns: sheet.ignored,
            dry_run,
        })
    }
}

/// Finds pairs of lines in the file that contradict each other, such as one `license_id` with two different keys, and
/// reports each pair in `bad`. Returns the numbers of both lines of each pair, since either line may be wrong.
async fn contradicting_lines(import: &Import, most_named: Option<i64>, bad: &mut BadFile) -> Result<Vec<i64>> {
    let contradictions = import.contradictions(most_named).await?;
    for found in &contradictions {
        let difference =
            if found.field == "license_id" { "license_id, but another key" } else { "key, but other values" };
        bad.add(found.line, format!("has line {}'s {difference}; keep the right one", found.earlier));
    }
    Ok(contradictions.iter().flat_map(|found| [found.line, found.earlier]).collect())
}

async fn skip_conflicts(import: &Import, rules: ImportRules, bad: &mut BadFile) -> Result<()> {
    for round in 0.. {
        let tried = import.count(ImportRules { ids_move: round < ROUNDS_WITH_MOVING_IDS, ..rules }).await?;
        if tried.conflicts == 0 {
            break;
        }
        bad.add_conflicts(&tried);
        import.skip(tried.conflict_lines).await?;
    }
    Ok(())
}

fn registration(row: &SheetRow, default_store: Option<&str>, options: &ImportOptions) -> Result<Registration> {
    row.check_width()?;
    let text = |column| row.cell(column).map(|cell| cell.map(str::to_owned));
    // Strip zero decimals from an id, because a spreadsheet writes 7.0 or 7,00 in a column that is formatted with
    // decimals.
    let id = |column| -> Result<_> { Ok(row.cell(column)?.map(without_zero_decimals).into()) };
    let flag = |column| row.cell(column)?.map(|cell| yes_or_no(column, cell)).transpose();
    let store = row.cell(Column::Store)?;
    if store.is_some() && options.store.is_some() && store != options.store.as_deref() {
        return Err(invalid("store", "differs from --store; leave that flag out, or split the file"));
    }
    Ok(Registration {
        store: store.or(default_store).unwrap_or_default().to_owned(),
        license_key: text(Column::LicenseKey)?.unwrap_or_default(),
        license_id: id(Column::StoreLicenseId)?,
        subscription_id: id(Column::SubscriptionId)?,
        has_subscription: flag(Column::HasSubscription)?,
        account: text(Column::Account)?.filter(|name| !is_nobody(name)),
        client_domain: text(Column::ClientDomain)?,
        installation_id: text(Column::InstallationId)?,
        transfer: flag(Column::Transfer)?.unwrap_or(options.transfer),
        ..Registration::default()
    })
}

/// Marks the row's `license_id` and `subscription_id` as confirmed ids. A file written by `export` has a `*_confirmed`
/// column for each id. If that column says false, the id stays unconfirmed.
fn confirm_ids(given: ValidRegistration, row: &SheetRow) -> Result<ValidRegistration> {
    let confirms = |column| row.cell(column)?.map_or(Ok(true), |cell| yes_or_no(column, cell));
    Ok(ValidRegistration {
        license_id_confirmed: given.license_id.is_some() && confirms(Column::LicenseIdConfirmed)?,
        subscription_id_confirmed: given.subscription_id.is_some() && confirms(Column::SubscriptionIdConfirmed)?,
        ..given
    })
}

fn entitlements(row: &SheetRow) -> Result<Option<String>> {
    // A cell that is not valid JSON becomes `null` here. That still ends in an error, because `storable_entitlements`
    // accepts only a JSON object or list.
    let given = row.cell(Column::Entitlements)?.map(|cell| cell.parse().unwrap_or_default());
    given.as_ref().map(super::overrides::storable_entitlements).transpose()
}

/// Removes a trailing `.0`, `.00`, `,0` or `,00` from a number. Three zeros are not removed, because `7.000` may mean
/// seven thousand.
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

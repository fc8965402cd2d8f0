//! The `license import` and `license export` commands.

use super::output::{Format, one_line};
use crate::operations::Operations;
use crate::operations::import::{ImportOptions, Imported};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct ImportArguments {
    /// A CSV or TSV file with a license_key column; - is standard input
    file: PathBuf,
    #[command(flatten)]
    options: ImportOptions,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct ExportArguments {
    /// Only this store's licenses
    #[arg(long)]
    store: Option<String>,
    /// Include the keys, so that the file can be imported
    #[arg(long)]
    with_keys: bool,
}

/// Opens the file, or standard input if `path` is `-`. Returns the reader and, for a file, the file's size.
pub fn open(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    if path == "-" {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let size = file.metadata()?.len();
    Ok((Box::new(file), Some(size)))
}

pub async fn import(operations: &Operations, options: &ImportArguments) -> Result<()> {
    let (file, size) = open(&options.file)?;
    let style = ProgressStyle::with_template("{spinner} importing {wide_bar} {bytes} read, {elapsed}")?;
    let progress = size
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));
    let imported = operations.import(progress.wrap_read(file), &options.options).await;
    drop(progress);
    options.format.print(&imported?, summary)
}

fn summary(imported: &Imported) -> io::Result<()> {
    let Imported { created, updated, unchanged, not_registered, activations, skipped, ignored_columns, dry_run } =
        imported;
    say!(
        "{}: {created} new, {updated} updated, {unchanged} unchanged.",
        if *dry_run { "Would import" } else { "Imported" }
    )?;
    if *activations > 0 {
        say!("Keys to activate if the store shows the need: {activations}")?;
    }
    if *not_registered > 0 {
        say!("Not registered, and left out: {not_registered}")?;
    }
    if !ignored_columns.is_empty() {
        say!("Columns not used: {}", one_line(&ignored_columns.join(", ")))?;
    }
    if skipped.count > 0 {
        writeln!(io::stderr(), "Skipped:{}", skipped.list())?;
    }
    Ok(())
}

pub async fn export(operations: &Operations, options: &ExportArguments) -> Result<()> {
    operations.export(options.store.as_deref(), options.with_keys, io::stdout()).await
}

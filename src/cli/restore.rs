use super::CommandContext;
use super::output::one_line;
use crate::config::Config;
use crate::db::Db;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Options {
    /// A backup from `pg_dump --format=custom`
    file: Option<PathBuf>,
    /// Load no backup, and only tell entitled that its database was restored by other means, such as a disk snapshot
    #[arg(long)]
    done_elsewhere: bool,
}

pub async fn run(path: &Path, options: &Options) -> Result<()> {
    let context = CommandContext::unchecked(Config::load(path)?, super::COMMAND_TIMEOUT)?;
    let db = &context.operations.db;
    match &options.file {
        Some(file) => restore(db, file).await,
        None => {
            anyhow::ensure!(db.schema_version().await? > 0, "the database has no schema entitled; restore it first");
            db.migrate().await?;
            db.mark_restored().await?;
            Ok(say!("Recorded the restore. Ids and cursors leap ahead at the next start.")?)
        }
    }
}

async fn restore(db: &Db, file: &Path) -> Result<()> {
    let restore = db.prepare_restore(file).await.context("nothing was restored, and the database is as it was")?;
    restore.commit().await.context("the restore may not have been committed; run it again")?;
    let grants = restore.grants.clone();
    drop(restore);

    // Migrate after the restore. If the database was empty before, the restore has created the schema as it was in the
    // backup, and the backup may come from an earlier release.
    let upgrade = async {
        db.migrate().await?;
        db.mark_restored().await
    };
    upgrade.await.context("the data is restored; run `entitled restore --done-elsewhere` to finish")?;

    for (grant, refusal) in grants {
        match refusal {
            None => say!("From the backup: {}", one_line(&grant))?,
            Some(reason) => say!("Left out, because {}: {}", one_line(&reason), one_line(&grant))?,
        }
    }
    Ok(say!("Restored {}.", one_line(&file.display().to_string()))?)
}

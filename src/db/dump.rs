//! Reads a backup by running `pg_restore`, which turns the backup into SQL.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const ROWS_CHUNK_BYTES: usize = 64 * 1024;

/// A reader of the SQL that recreates a backup's schema `entitled`, in the order in which the SQL must be run.
pub struct Dump {
    pg_restore: Child,
    sql: BufReader<ChildStdout>,
    /// The standard error of `pg_restore`. It goes to a file, because nothing reads it until `pg_restore` exits, and a
    /// full pipe would block `pg_restore` for ever.
    complaints: File,
    /// Whether the `SET` statements at the start of the dump have all been read.
    past_settings: bool,
}

/// A part of the dump: some SQL statements, and the `COPY` statement that follows them. The data for that `COPY` is
/// read separately, with `Dump::rows`.
#[derive(Default)]
pub struct Part {
    pub statements: String,
    /// The `COPY` statement, or `None` at the end of the dump.
    pub copy: Option<String>,
}

impl Dump {
    pub fn open(path: &Path) -> Result<Self> {
        Self::run(path, &["--schema=entitled", "--no-privileges", "--no-tablespaces", "--no-publications"])
    }

    /// Returns the backup's `GRANT` statements for the schema `entitled` and for its tables and views.
    pub fn grants(path: &Path) -> Result<Vec<String>> {
        let statements = Self::run(path, &["--schema-only"])?.next_part()?.statements;
        let is_ours = |line: &str| line.contains(" ON SCHEMA entitled TO ") || line.contains(" ON TABLE entitled.");
        Ok(statements.lines().filter(|line| line.starts_with("GRANT ") && is_ours(line)).map(str::to_owned).collect())
    }

    fn run(path: &Path, options: &[&str]) -> Result<Self> {
        let backup = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let complaints = tempfile::tempfile()?;
        let mut pg_restore = Command::new("pg_restore")
            .args(["--file=-", "--no-owner"])
            .args(options)
            .stdin(backup)
            .stdout(Stdio::piped())
            .stderr(complaints.try_clone()?)
            .spawn()
            .context("cannot run pg_restore; install the package postgresql-client")?;
        let sql = BufReader::new(pg_restore.stdout.take().context("pg_restore has no output")?);
        Ok(Self { pg_restore, sql, complaints, past_settings: false })
    }

    pub fn next_part(&mut self) -> Result<Part> {
        let mut part = Part::default();
        loop {
            let mut line = Vec::new();
            if self.sql.read_until(b'\n', &mut line)? == 0 {
                return self.check_exit().map(|()| part);
            }
            let line = String::from_utf8_lossy(&line);
            self.past_settings |= line.starts_with("-- Name: ");
            if line.starts_with("COPY entitled.") && line.ends_with(" FROM stdin;\n") {
                return Ok(Part { copy: Some(line.into_owned()), ..part });
            } else if self.past_settings && !line.starts_with("\\unrestrict ") {
                part.statements += &line;
            } else if let Some(encoding) = line.strip_prefix("SET client_encoding ") {
                // Of the `SET` statements that open the dump, keep only `client_encoding`, and make it local to the
                // transaction. The other settings would last for the whole session, so a pooler could pass them on to
                // its next client. An older server would also refuse the settings that it does not know.
                part.statements += &format!("SET LOCAL client_encoding {encoding}");
            }
        }
    }

    /// Returns the next rows of the current `COPY`, and whether that `COPY` has now ended.
    pub fn rows(&mut self) -> Result<(Vec<u8>, bool)> {
        let mut rows = Vec::new();
        while rows.len() < ROWS_CHUNK_BYTES {
            let start = rows.len();
            if self.sql.read_until(b'\n', &mut rows)? == 0 || !rows.ends_with(b"\n") {
                self.check_exit()?;
                anyhow::bail!("the backup ends in the middle of a table; use another");
            }
            if rows[start..] == *b"\\.\n" {
                rows.truncate(start);
                return Ok((rows, true));
            }
        }
        Ok((rows, false))
    }

    fn check_exit(&mut self) -> Result<()> {
        let status = self.pg_restore.wait()?;
        let mut complaints = String::new();
        self.complaints.rewind()?;
        self.complaints.read_to_string(&mut complaints).ok();
        ensure!(
            status.success(),
            "the backup cannot be read ({}); it must be a whole file from `pg_dump --format=custom`, and pg_restore \
             no older than that pg_dump",
            complaints.trim()
        );
        Ok(())
    }
}

impl Drop for Dump {
    fn drop(&mut self) {
        self.pg_restore.kill().ok();
        self.pg_restore.wait().ok();
    }
}

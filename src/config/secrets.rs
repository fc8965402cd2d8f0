//! Finds and reads the files that the configuration names, such as secrets, tokens and certificates.

use super::{Wrong, wrong};
use rustls::sign::CertifiedKey;
use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

const MAX_FILE_BYTES: u64 = 64 * 1024;

pub(super) struct Files {
    pub directory: PathBuf,
    pub credentials: Option<PathBuf>,
    /// When this is true, no secret is read except the database's.
    pub unread: bool,
    pub read: RefCell<Vec<SecretFile>>,
    pub named: RefCell<Vec<PathBuf>>,
    pub missing: RefCell<Vec<PathBuf>>,
}

/// What `doctor` needs to know about a file of secrets.
pub struct SecretFile {
    pub path: PathBuf,
    pub shortest_line: usize,
}

impl Files {
    pub fn beside(config: &Path) -> Self {
        Self {
            directory: config.parent().map(Path::to_owned).unwrap_or_default(),
            credentials: env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from),
            unread: false,
            read: RefCell::default(),
            named: RefCell::default(),
            missing: RefCell::default(),
        }
    }

    /// Finds a file among systemd's credentials, or else beside the configuration. When systemd loads a whole
    /// directory, it renames `secrets/a.token` to `secrets_a.token`, so both names are tried.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let names = [path.to_owned(), path.to_string_lossy().replace('/', "_").into()];
        let mut credentials =
            self.credentials.iter().flat_map(|directory| names.iter().map(|name| directory.join(name)));
        let found = credentials.find(|path| path.exists()).unwrap_or_else(|| self.directory.join(path));
        self.named.borrow_mut().push(std::path::absolute(&found).unwrap_or_default());
        found
    }

    /// Returns a file's lines that are not blank, without a byte order mark or surrounding white space.
    fn lines(&self, key: &str, path: &Path) -> Result<Vec<String>, Wrong> {
        let path = self.resolve(path);
        let mut text = String::new();
        fs::File::open(&path)
            .and_then(|file| {
                encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_FILE_BYTES + 1).read_to_string(&mut text)
            })
            .map_err(|error| {
                let fix = match self.credentials {
                    Some(_) => "check the path, and restart: systemd hands over credentials only at a start",
                    None => "check the path and its permissions",
                };
                wrong(key, format!("cannot read {}: {error}; {fix}", path.display()))
            })?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
        match lines.map(str::to_owned).collect::<Vec<_>>() {
            _ if text.len() as u64 > MAX_FILE_BYTES => {
                Err(wrong(key, format!("{} is past 64 KiB; name the right file", path.display())))
            }
            lines => {
                let shortest_line =
                    lines.iter().filter(|line| lines.len() == 1 || !line.starts_with('#')).map(String::len).min();
                self.read.borrow_mut().push(SecretFile { path, shortest_line: shortest_line.unwrap_or(usize::MAX) });
                Ok(lines)
            }
        }
    }

    pub fn secret(&self, key: &str, path: &Path) -> Result<String, Wrong> {
        if self.unread { Ok("unread".to_owned()) } else { self.only_line(key, path) }
    }

    pub fn only_line(&self, key: &str, path: &Path) -> Result<String, Wrong> {
        match &self.lines(key, path)?[..] {
            [] => Err(wrong(key, format!("{} is empty; put the value in it", path.display()))),
            [line] => Ok(line.clone()),
            _ => Err(wrong(key, format!("{} has several lines; keep one value in each file", path.display()))),
        }
    }

    /// Reads a file of tokens. An empty or missing file gives no tokens and is not an error, so that an operator can
    /// revoke tokens by emptying or deleting their file. If it were an error, the reload would fail, and the daemon
    /// would keep its old configuration with the revoked tokens.
    pub fn tokens(&self, key: &str, path: &Path) -> Result<Vec<String>, Wrong> {
        if self.unread {
            return Ok(Vec::new());
        } else if let Ok(false) = self.resolve(path).try_exists() {
            self.missing.borrow_mut().push(self.resolve(path));
            return Ok(Vec::new());
        }
        let lines = self.lines(key, path)?;
        // Skip lines that start with `#`. Otherwise a comment such as `#old` would be accepted as a token, and be easy
        // to guess.
        let tokens: Vec<_> = lines.into_iter().filter(|line| !line.starts_with('#')).collect();
        if tokens.iter().any(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(wrong(
                key,
                "a token has spaces or is not ASCII; put one token on each line, and start notes with #",
            ));
        }
        Ok(tokens)
    }

    /// Loads the TLS certificate of the listener that `table` configures.
    pub fn certificate(
        &self,
        table: &str,
        certificate: Option<PathBuf>,
        key: Option<PathBuf>,
    ) -> Result<Option<Arc<CertifiedKey>>, Wrong> {
        let settings = format!("{table}.tls_cert_file and tls_key_file");
        match (certificate, key) {
            _ if self.unread => Ok(None),
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => {
                crate::tls::server_identity(&self.resolve(&certificate), &self.resolve(&key))
                    .map(|identity| Some(identity.into()))
                    .map_err(|error| wrong(settings, error))
            }
            _ => Err(wrong(settings, "only one is set; set both or neither")),
        }
    }
}

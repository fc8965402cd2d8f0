//! The validated settings of the `[api]` table: the address and certificate of the API's listener, and the tokens that
//! the API accepts.

use super::{Files, Store, Wrong, file, wrong};
use crate::model::{Caller, Role, Word};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};
use std::{net::SocketAddr, sync::Arc};
use subtle::ConstantTimeEq;

pub struct Api {
    pub listen: SocketAddr,
    pub tls: Option<Arc<CertifiedKey>>,
    pub tokens: Vec<Token>,
}

pub struct Token {
    /// The token's digest. Tokens are compared by digest, so that a comparison takes the same time whatever a token's
    /// length.
    pub digest: [u8; 32],
    pub holder: Caller,
}

impl Api {
    pub(super) fn new(file: file::ApiSettings, files: &Files) -> Result<Self, Wrong> {
        let mut named = Vec::new();
        for (role, path) in [(Role::Admin, file.admin_token_file), (Role::Read, file.read_token_file)] {
            let key = format!("api.{role}_token_file");
            if path.is_some() && file.tokens.contains_key(role.word()) {
                return Err(wrong(
                    format!("api.tokens.{role}"),
                    format!("is the name that {key} goes by; choose another"),
                ));
            }
            named.extend(path.map(|file| (key, role.to_string(), file::TokenSettings { file, role })));
        }
        for (name, token) in file.tokens {
            Store::check_id(&name.replace('@', "")).map_err(|_| {
                wrong(
                    format!("api.tokens.{name:?}"),
                    "is not a name; use up to 64 letters, digits, '-', '_', '.' and '@'",
                )
            })?;
            named.push((format!("api.tokens.{name}.file"), name, token));
        }

        let mut tokens = Vec::<Token>::new();
        for (key, name, file::TokenSettings { file, role }) in named {
            let holder = Caller { name: name.into(), role };
            for digest in files.tokens(&key, &file)?.iter().map(|token| Sha256::digest(token).into()) {
                if let Some(other) =
                    tokens.iter().find(|other| other.digest == digest && other.holder.name != holder.name)
                {
                    return Err(wrong(key, format!("holds a token of {}; give each its own", other.holder.name)));
                }
                tokens.push(Token { digest, holder: holder.clone() });
            }
        }
        Ok(Self { listen: file.listen, tls: files.certificate("api", file.tls_cert_file, file.tls_key_file)?, tokens })
    }

    pub fn token(&self, shown: &str) -> Option<&Token> {
        let digest = Sha256::digest(shown);
        self.tokens.iter().find(|token| token.digest.ct_eq(digest.as_slice()).into())
    }
}

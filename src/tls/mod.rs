//! Sets up TLS for the daemon's clients and listeners. This file decides which certificates a client trusts.

mod server;
mod weak_modes;

pub use server::{end_of_validity, server_config, server_identity};
pub use weak_modes::{Verification, lax_client_config};

use anyhow::{Context, ensure};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use std::sync::{Arc, LazyLock};
use std::{error::Error, io, iter, path::Path};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but spares every install a large C build")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| crypto::ring::default_provider().into());

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

#[derive(Clone, Debug)]
pub enum Trust {
    System,
    Only(Arc<RootCertStore>),
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Only(ours), Self::Only(theirs)) => ours.roots == theirs.roots,
            pair => matches!(pair, (Self::System, Self::System)),
        }
    }
}

impl Trust {
    pub fn from_pem_file(path: &Path) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(path)?);
        ensure!(!roots.is_empty(), "{} holds no usable certificate; give a PEM file", path.display());
        Ok(Self::Only(Arc::new(roots)))
    }

    fn roots(&self) -> Arc<RootCertStore> {
        match self {
            Self::System => SYSTEM_ROOTS.clone(),
            Self::Only(roots) => roots.clone(),
        }
    }

    /// Returns a client configuration that verifies both the server's certificate chain and its host name.
    pub fn client_config(&self) -> ClientConfig {
        client_builder().with_root_certificates(self.roots()).with_no_client_auth()
    }
}

/// Returns why a certificate was refused, or `None` if `error` has another cause.
pub fn certificate_refusal(error: &(dyn Error + 'static)) -> Option<String> {
    // Step into an `io::Error` with `get_ref`, because `io::Error::source` would skip the wrapped error.
    let mut causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    });
    let refusal @ rustls::Error::InvalidCertificate(why) = causes.find_map(|cause| cause.downcast_ref())? else {
        return None;
    };
    let fix = match why {
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            Some("the certificate has no subjectAltName, and its common name does not count; issue one that has")
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::UnsupportedCertVersion) => {
                Some("the certificate is X.509 version 1, which cannot be verified; issue one with a subjectAltName")
            }
            Some(webpki::Error::CaUsedAsEndEntity) => {
                Some("the server presents an authority's own certificate; issue one with CA:FALSE and a subjectAltName")
            }
            _ => None,
        },
        _ => None,
    };
    Some(fix.map_or_else(|| refusal.to_string(), str::to_owned))
}

fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
    builder.with_safe_default_protocol_versions().expect("ring has the default versions")
}

/// Installs our rustls crypto provider as the process-wide default, because some libraries need a default to be set.
pub fn install_provider() {
    CryptoProvider::clone(&PROVIDER).install_default().ok();
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read PEM certificates from {}", path.display()))
}

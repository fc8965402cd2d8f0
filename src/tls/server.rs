//! Loads the certificates that the daemon's TLS listeners present, and builds the listeners' TLS configuration.

use super::{PROVIDER, certificates};
use anyhow::Context;
use rustls::ServerConfig;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use rustls::server::ResolvesServerCert;
use rustls::sign::CertifiedKey;
use std::{path::Path, sync::Arc};
use x509_cert::der::Decode;

pub fn server_config(certificate: Arc<dyn ResolvesServerCert>) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has the default versions");
    builder.with_no_client_auth().with_cert_resolver(certificate)
}

pub fn server_identity(certificate: &Path, key: &Path) -> anyhow::Result<CertifiedKey> {
    let private_key =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a PEM key from {}", key.display()))?;
    CertifiedKey::from_der(certificates(certificate)?, private_key, &PROVIDER)
        .context("the key does not fit the certificate")
}

pub fn end_of_validity(identity: &CertifiedKey) -> Option<jiff::Timestamp> {
    let certificate = x509_cert::Certificate::from_der(identity.end_entity_cert().ok()?).ok()?;
    jiff::Timestamp::UNIX_EPOCH.checked_add(certificate.tbs_certificate.validity.not_after.to_unix_duration()).ok()
}

//! Whom TLS clients trust, and what TLS servers present.

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::{ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    WantsVerifier,
};
use std::sync::{Arc, LazyLock};
use std::{error::Error, io, iter, path::Path};
use x509_cert::der::Decode;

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

    /// Verifies the chain and the host name.
    pub fn client_config(&self) -> ClientConfig {
        client_builder().with_root_certificates(self.roots()).with_no_client_auth()
    }
}

/// What is verified under Postgres's weaker SSL modes. None of these modes verifies the host name.
#[derive(Debug)]
pub enum Check {
    /// Nothing is verified, so even an X.509 v1 certificate works. The recipe in the Postgres manual makes such
    /// certificates.
    Nothing,
    /// Verifies only that the server holds its certificate's private key, which channel binding relies on.
    Signature,
    Chain(Trust),
}

/// Why a certificate was refused, if that is what caused `error`.
pub fn certificate_refusal(error: &(dyn Error + 'static)) -> Option<String> {
    // `io::Error::source` would skip the error that it wraps.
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

pub fn lax_client_config(check: Check) -> ClientConfig {
    let verifier = Arc::new(check);
    client_builder().dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
}

fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
    builder.with_safe_default_protocol_versions().expect("ring has the default versions")
}

pub fn server_config(certificate: Arc<dyn ResolvesServerCert>) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has the default versions");
    builder.with_no_client_auth().with_cert_resolver(certificate)
}

/// Installs our crypto provider as the process-wide default, which some libraries require.
pub fn install_provider() {
    CryptoProvider::clone(&PROVIDER).install_default().ok();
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

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read PEM certificates from {}", path.display()))
}

impl Check {
    fn passes_unread(&self, certificate: &CertificateDer) -> bool {
        matches!(self, Self::Nothing) && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for Check {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Self::Chain(trust) = self {
            let certificate = ParsedCertificate::try_from(certificate)?;
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&certificate, &trust.roots(), intermediates, now, algorithms)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.passes_unread(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.passes_unread(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

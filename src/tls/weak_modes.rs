//! Builds the TLS client configurations for connecting to Postgres with an `sslmode` weaker than `verify-full`. These
//! modes verify less about the server than a browser would.

use super::{PROVIDER, Trust, client_builder};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme, crypto};
use std::sync::Arc;

/// How much of the Postgres server's certificate is verified under an `sslmode` weaker than `verify-full`. No variant
/// verifies the host name.
#[derive(Debug)]
pub enum Verification {
    /// Accepts any certificate, even an X.509 v1 certificate, which rustls cannot parse. The `openssl` commands in the
    /// Postgres manual can produce such a certificate. The handshake's signature is verified only if the certificate
    /// can be parsed.
    Nothing,
    /// Verifies only the handshake's signature, which proves that the server holds its certificate's private key.
    /// Channel binding in Postgres's SCRAM authentication relies on that proof.
    Signature,
    Chain(Trust),
}

pub fn lax_client_config(verification: Verification) -> ClientConfig {
    let verifier = Arc::new(verification);
    client_builder().dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
}

impl Verification {
    fn passes_unread(&self, certificate: &CertificateDer) -> bool {
        matches!(self, Self::Nothing) && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for Verification {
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

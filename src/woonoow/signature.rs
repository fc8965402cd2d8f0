//! Verifies a webhook's signature, which is sent as `X-Woonoow-Signature: sha256=<HMAC-SHA256 of the raw body>`.

use crate::model::Rejected;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use subtle::ConstantTimeEq;

pub const HEADER: &str = "x-woonoow-signature";

pub struct SigningSecret {
    keyed: Hmac<Sha256>,
    /// An HMAC whose key is the secret followed by a newline. This detects a common mistake: `wp option update` keeps
    /// the final newline when it reads the secret from a file, so WordPress then signs with the wrong key. A signature
    /// that matches this HMAC is still refused, but with a reason that names the mistake.
    mistaken: Hmac<Sha256>,
    /// The file that the secret came from, as written in the configuration.
    pub file: String,
    /// A name for the secret that is safe to store: the file's name and 16 bits of the secret's SHA-256 digest. The 16
    /// bits are enough to notice that the file holds a new secret, but too few to reveal the secret.
    pub label: Arc<str>,
}

impl SigningSecret {
    pub fn new(file: &str, secret: &[u8]) -> Self {
        let fingerprint = hex::encode(&Sha256::digest(secret)[..2]);
        let keyed = |key: &[u8]| Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Self {
            keyed: keyed(secret),
            mistaken: keyed(&[secret, b"\n"].concat()),
            file: file.to_owned(),
            label: format!("{file}#{fingerprint}").into(),
        }
    }
}

/// Returns the secret that signed this body, or else what is wrong with the signature.
pub fn signer<'a>(secrets: &'a [SigningSecret], header: &[u8], body: &[u8]) -> Result<&'a SigningSecret, Rejected> {
    let mut claimed = [0; 32];
    hex::decode_to_slice(header.strip_prefix(b"sha256=").unwrap_or_default(), &mut claimed)
        .map_err(|_| Rejected::BadSignature)?;
    let signed = |keyed: &Hmac<Sha256>| {
        keyed.clone().chain_update(body).finalize().into_bytes().as_slice().ct_eq(&claimed).into()
    };
    secrets.iter().find(|secret| signed(&secret.keyed)).ok_or_else(|| {
        if secrets.iter().any(|secret| signed(&secret.mistaken)) {
            Rejected::SecretWithLineEnd
        } else {
            Rejected::BadSignature
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // This message and digest are test case 2 of RFC 4231, whose HMAC key is "Jefe".
    const BODY: &[u8] = b"what do ya want for nothing?";
    const DIGEST: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn signed_by(header: &str, body: &[u8]) -> Option<String> {
        let secrets = [SigningSecret::new("new", b"other"), SigningSecret::new("old", b"Jefe")];
        signer(&secrets, header.as_bytes(), body).ok().map(|secret| secret.file.clone())
    }

    #[test]
    fn any_secret_may_sign() {
        assert_eq!(signed_by(&format!("sha256={DIGEST}"), BODY).as_deref(), Some("old"));
    }

    #[test]
    fn a_changed_body_or_partial_signature_is_refused() {
        assert_eq!(signed_by(&format!("sha256={DIGEST}"), b"what do ya want for nothing!"), None);
        for header in ["", "sha256=", DIGEST, &format!("sha256={}", &DIGEST[..62]), &format!("sha256={DIGEST}00")] {
            assert_eq!(signed_by(header, BODY), None, "{header}");
        }
    }
}

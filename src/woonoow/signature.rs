//! `X-Woonoow-Signature: sha256=<HMAC-SHA256 of the raw body>`.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use subtle::ConstantTimeEq;

pub const HEADER: &str = "x-woonoow-signature";

pub struct SigningSecret {
    keyed: Hmac<Sha256>,
    /// The file it came from, as configured.
    pub file: String,
    /// The file and 16 bits of a digest: enough to notice new contents, too few to guess them.
    pub label: Arc<str>,
}

impl SigningSecret {
    pub fn new(file: &str, secret: &[u8]) -> Self {
        let fingerprint = hex::encode(&Sha256::digest(secret)[..2]);
        Self {
            keyed: Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"),
            file: file.to_owned(),
            label: format!("{file}#{fingerprint}").into(),
        }
    }
}

/// The secret that signed this body, if any did.
pub fn signer<'a>(secrets: &'a [SigningSecret], header: &[u8], body: &[u8]) -> Option<&'a SigningSecret> {
    let mut claimed = [0; 32];
    hex::decode_to_slice(header.strip_prefix(b"sha256=")?, &mut claimed).ok()?;
    secrets.iter().find(|secret| {
        let actual = secret.keyed.clone().chain_update(body).finalize().into_bytes();
        actual.as_slice().ct_eq(&claimed).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // RFC 4231, test case 2.
    const BODY: &[u8] = b"what do ya want for nothing?";
    const DIGEST: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn signed_by(header: &str, body: &[u8]) -> Option<String> {
        let secrets = [SigningSecret::new("new", b"other"), SigningSecret::new("old", b"Jefe")];
        signer(&secrets, header.as_bytes(), body).map(|secret| secret.file.clone())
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

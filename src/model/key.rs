//! License keys, compared as the store compares them. WordPress's database ignores letter case, accents,
//! width and invisible characters, so without care one key could serve many accounts.

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

pub struct Key {
    /// Without its invisible characters.
    text: SecretString,
    /// Finds a key that was stored with its invisible characters.
    pub hash_as_typed: Option<[u8; 32]>,
}

impl Key {
    pub fn new(typed: &str) -> Self {
        let text = typed.replace(is_invisible, "");
        Self { hash_as_typed: (text != typed).then(|| hash(typed)), text: text.into() }
    }

    pub fn expose(&self) -> &str {
        self.text.expose_secret()
    }

    pub fn hash(&self) -> [u8; 32] {
        hash(self.expose())
    }

    /// Only such a key can be registered anew. WordPress strips markup and `%` escapes from a request,
    /// which would give a key yet more spellings.
    pub fn is_plain(&self) -> bool {
        let text = self.expose();
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<%".contains(&byte))
    }
}

fn hash(text: &str) -> [u8; 32] {
    Sha256::digest(text.to_lowercase()).into()
}

/// What comes along when a key is copied from an e-mail or a web page. Migration 2 has the same list.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{feff}'
            | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}'
    )
}

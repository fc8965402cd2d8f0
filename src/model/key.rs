//! Defines license keys and how they are compared. The comparison ignores letter case, punctuation, spaces and
//! invisible characters, because a store may ignore them too: WordPress's database normally ignores case and invisible
//! characters, and some plugins strip punctuation. If entitled compared keys exactly, `AB-12` and `ab12` could be
//! registered to two accounts, and both would get access from one purchase.

use super::Conflict;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use std::ops::Range;

/// When a text is searched for keys, keys shorter than this are not looked for, because they could match an ordinary
/// word.
pub const SHORTEST_KEY_IN_TEXT: usize = 8;
pub const LONGEST_KEY: usize = 255;
/// When a text is searched for keys, a key may have at most this many groups of letters and digits. For example,
/// `AB12-CD34-EF56` has three groups.
const MOST_GROUPS: usize = 12;
/// The most candidate keys that `possible_keys` returns. This is enough for a text of 800 groups of letters and digits.
const MOST_CANDIDATES: usize = 10_000;

pub type KeyHash = [u8; 32];

pub struct Key {
    /// The key as it was typed, without invisible characters.
    text: SecretString,
    /// The hash of the key in lower case, with its punctuation and invisible characters intact. Licenses are normally
    /// stored under `hash()`, which ignores those characters. But when migration 3 introduced that hash, two licenses
    /// could have keys that differ only in those characters, and only one could be stored under `hash()`. The other is
    /// stored under this hash, so a lookup tries both.
    pub hash_as_typed: KeyHash,
}

impl Key {
    pub fn new(typed: &str) -> Self {
        Self {
            hash_as_typed: Sha256::digest(typed.to_ascii_lowercase()).into(),
            text: typed.replace(is_invisible, "").into(),
        }
    }

    pub fn expose(&self) -> &str {
        self.text.expose_secret()
    }

    pub fn hash(&self) -> KeyHash {
        hash(self.expose())
    }

    /// Returns the reason, if there is any, why this key cannot be registered as a new license.
    pub fn flaw(&self) -> Option<Conflict> {
        let text = self.expose();
        if ["***", "•", "…", "XXXX-XXXX", "xxxx-xxxx"].iter().any(|mask| text.contains(mask))
            || text.trim_end_matches('.').contains("...")
        {
            Some(Conflict::KeyMasked)
        } else if text.trim_matches(is_ignored).contains([',', ';', '|']) {
            Some(Conflict::SeveralKeys)
        // Besides characters that are not printable ASCII, refuse `<` and `%`. WordPress plugins usually clean their
        // input with `sanitize_text_field`, which strips markup and `%` escapes. A store may therefore take `KEY<b>`
        // for `KEY`, while entitled would count them as two keys.
        } else if text.chars().all(is_ignored) || text.contains(|c: char| !c.is_ascii_graphic() || "<%".contains(c)) {
            Some(Conflict::KeyNotPlain)
        } else {
            None
        }
    }
}

/// Returns the characters of `text` that count when keys are compared. Each character is in lower case, and comes with
/// its byte offset in `text`.
pub fn significant(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter(|&(_, c)| !is_ignored(c)).map(|(at, c)| (at, c.to_ascii_lowercase()))
}

fn hash(text: &str) -> KeyHash {
    Sha256::digest(String::from_iter(significant(text).map(|(_, c)| c))).into()
}

/// Returns the hash and byte range of each substring of `text` that could be a key. The text is split into groups of
/// letters and digits. A candidate is up to `MOST_GROUPS` consecutive groups, with whatever separates them.
pub fn possible_keys(text: &str) -> Vec<(KeyHash, Range<usize>)> {
    let mut groups = Vec::<Range<usize>>::new();
    for (at, _) in text.bytes().enumerate().filter(|(_, byte)| byte.is_ascii_alphanumeric()) {
        let follows_an_escape = matches!(text.as_bytes()[..at], [.., b'%', _, _]);
        match groups.last_mut() {
            Some(group) if group.end == at && !follows_an_escape => group.end += 1,
            _ => groups.push(at..at + 1),
        }
    }
    let stretches = (0..groups.len()).flat_map(|first| {
        let start = groups[first].start;
        groups[first..].iter().take(MOST_GROUPS).map(move |last| start..last.end)
    });
    let fits = |stretch: &Range<usize>| (SHORTEST_KEY_IN_TEXT..=LONGEST_KEY).contains(&stretch.len());
    stretches.filter(fits).take(MOST_CANDIDATES).map(|stretch| (hash(&text[stretch.clone()]), stretch)).collect()
}

/// Returns whether a character is ignored when keys are compared. Do not change this set of characters. The hashes in
/// the database, including those that migration 3 computed, ignore exactly this set, so with another set some stored
/// keys would no longer be found.
fn is_ignored(character: char) -> bool {
    character.is_ascii_punctuation()
        || character.is_ascii_whitespace()
        || is_invisible(character)
        || matches!(character, '\u{a0}' | '\u{2010}'..='\u{2015}' | '\u{2212}')
}

/// Returns whether `character` is one of the invisible characters that come along when a key is copied from an e-mail
/// or a web page.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{feff}'
            | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}'
    )
}

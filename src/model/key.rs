//! License keys, compared as loosely as any store compares them. WordPress's database ignores letter case and invisible
//! characters, and some plugins strip punctuation. If entitled compared keys exactly, many accounts could each register
//! their own spelling of one key.

use super::Conflict;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use std::ops::Range;

/// The length of the shortest key that is looked for inside a text. A shorter key may well be an ordinary word.
pub const SHORTEST_KEY_IN_TEXT: usize = 8;
pub const LONGEST_KEY: usize = 255;
/// The most runs of letters and digits in a key that is found inside a text.
const MOST_GROUPS: usize = 12;
/// The most stretches that `possible_keys` returns. This is enough for a text of 800 words.
const MOST_CANDIDATES: usize = 10_000;

pub type KeyHash = [u8; 32];

pub struct Key {
    /// The key as it was typed, without invisible characters.
    text: SecretString,
    /// The hash of the key in lower case, with its punctuation and invisible characters intact. A license is stored
    /// under this hash, and not under `hash()`, if another license already had a different spelling of the same key.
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
        // Refuse `<` and `%` too. WordPress strips markup and `%` escapes from a request, so these characters would let
        // one key have many spellings.
        } else if text.chars().all(is_ignored) || text.contains(|c: char| !c.is_ascii_graphic() || "<%".contains(c)) {
            Some(Conflict::KeyNotPlain)
        } else {
            None
        }
    }
}

/// Returns the characters by which keys are compared, in lower case, each with its byte offset in `text`.
pub fn significant(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter(|&(_, c)| !is_ignored(c)).map(|(at, c)| (at, c.to_ascii_lowercase()))
}

fn hash(text: &str) -> KeyHash {
    Sha256::digest(String::from_iter(significant(text).map(|(_, c)| c))).into()
}

/// Returns the hash and position of each stretch of `text` that could be a key. A stretch is a few consecutive runs of
/// letters and digits, whatever lies between the runs.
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

/// Returns whether a character is ignored when keys are compared. Migration 3 hashed the stored keys with the same
/// list, so changing the list would keep stored keys from being found.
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

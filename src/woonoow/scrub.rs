//! Masks secrets in a store's answer. A store may echo what our request contained, such as the license key or a
//! header's value, and those secrets must not be shown or logged.

use super::json;
use crate::model::significant;
use serde_json::Value;
use std::ops::Range;

pub const MASK: &str = "[scrubbed]";
/// `Scrubber::excerpt` masks not only whole secrets, but also any piece of a secret that is at least this many bytes
/// long. Pieces matter because a PHP stack trace quotes only the start of an argument, such as a key.
const FRAGMENT: usize = 8;

/// Masks a set of secrets in text. The list holds several spellings of each secret, all in lower case: the secret as it
/// was sent, and the secret escaped for JSON, for a URL and for HTML.
pub struct Scrubber(Vec<String>);

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings: Vec<String> =
            secrets.into_iter().filter(|secret| !secret.is_empty()).flat_map(spellings).collect();
        spellings.iter_mut().for_each(|spelling| spelling.make_ascii_lowercase());
        spellings.dedup();
        Self(spellings)
    }

    /// Returns an excerpt of `text` for people to read: one line of at most `limit` bytes, with secrets and fragments
    /// of secrets masked.
    pub fn excerpt(&self, text: &str, limit: usize) -> String {
        let longest = self.0.iter().map(String::len).max().unwrap_or(0);
        let text = &text[..text.floor_char_boundary(limit + longest)];
        let lower = text.to_ascii_lowercase();
        let fragments = self.0.iter().flat_map(|secret| {
            let starts = 0..=secret.len().saturating_sub(FRAGMENT);
            starts.map(|start| &secret[secret.floor_char_boundary(start)..secret.ceil_char_boundary(start + FRAGMENT)])
        });
        let mut line =
            mask(text, [occurrences(&lower, fragments), self.respelled(text)].concat()).replace(char::is_control, " ");
        line.truncate(line.floor_char_boundary(limit));
        line
    }

    /// Returns `text` with each whole secret masked, or `None` if `text` contains no secret. This is for data that
    /// programs read, such as entitlements. Unlike `excerpt`, it does not mask pieces of a secret: the key
    /// `ENTERPRISE-1234` must not cause the plan name `enterprise` to be masked. A secret that is shorter than
    /// `FRAGMENT` is masked only if it is the whole text.
    pub fn whole(&self, text: &str) -> Option<String> {
        let lower = text.to_ascii_lowercase();
        let secrets = self.0.iter().filter(|secret| secret.len() >= FRAGMENT || **secret == lower);
        let found = [occurrences(&lower, secrets.map(String::as_str)), self.respelled(text)].concat();
        (!found.is_empty()).then(|| mask(text, found))
    }

    /// Returns the byte ranges in which `text` contains a whole secret, ignoring punctuation. For example, `abcd 1234`
    /// matches the secret `ABCD-1234`. A secret is not looked for if it has fewer than `FRAGMENT` characters without
    /// its punctuation.
    fn respelled(&self, text: &str) -> Vec<Range<usize>> {
        let (places, letters): (Vec<_>, Vec<_>) = significant(text).unzip();
        let secrets = self.0.iter().map(|secret| Vec::from_iter(significant(secret).map(|(_, letter)| letter)));
        let mut found = Vec::new();
        for secret in secrets.filter(|secret| secret.len() >= FRAGMENT) {
            for (first, _) in letters.windows(secret.len()).enumerate().filter(|(_, window)| *window == secret) {
                let last = first + secret.len() - 1;
                found.push(places[first]..places[last] + letters[last].len_utf8());
            }
        }
        found
    }

    pub fn data(&self, value: &mut Value) {
        json::rewrite_strings(value, &|text| self.whole(text));
    }
}

fn spellings(secret: &str) -> Vec<String> {
    let mut spellings = vec![secret.to_owned()];
    if !secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        let php_json = secret.encode_utf16().map(|unit| match u8::try_from(unit) {
            Ok(byte @ (b'/' | b'"' | b'\\')) => format!("\\{}", char::from(byte)),
            Ok(byte @ ..0x80) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        });
        let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#039;")];
        spellings.push(php_json.collect());
        spellings.push(url::form_urlencoded::byte_serialize(secret.as_bytes()).collect());
        spellings.push(entities.iter().fold(secret.to_owned(), |html, (raw, entity)| html.replace(raw, entity)));
    }
    spellings
}

fn occurrences<'a>(text: &str, needles: impl Iterator<Item = &'a str>) -> Vec<Range<usize>> {
    needles
        .filter(|needle| text.contains(needle))
        .flat_map(|needle| text.match_indices(needle).map(|(start, found)| start..start + found.len()))
        .collect()
}

pub fn mask(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for range in ranges {
        if range.start >= copied {
            masked.push_str(&text[copied..range.start]);
            masked.push_str(MASK);
        }
        copied = copied.max(range.end);
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn text_loses_every_spelling_and_fragment() {
        let scrubber = Scrubber::new(["AB/CD+é<1234-5678-9012"]);
        for echo in [
            "AB/CD+é<1234-5678-9012",
            "ab/cd+é<1234-5678-9012",
            r"AB\/CD+\u00e9<1234-5678-9012",
            "AB%2FCD%2B%C3%A9%3C1234-5678-9012",
            "AB/CD+é&lt;1234-5678-9012",
            "AB/CD+é<1234-5",
            "abcdé 1234\u{2013}5678 9012",
        ] {
            assert_eq!(scrubber.excerpt(&format!("no key\n'{echo}'"), 100), "no key '[scrubbed]'", "{echo}");
        }
    }

    #[test]
    fn a_key_across_the_limit_leaves_no_stump() {
        assert_eq!(Scrubber::new(["KEY-1234-5678"]).excerpt("bad: KEY-1234-5678", 10), "bad: [scru");
    }

    #[test]
    fn data_loses_only_whole_secrets() {
        let mut entitlements = json!({"plan": "enterprise", "ENTERPRISE-1234": ["for enterprise-1234"]});
        Scrubber::new(["ENTERPRISE-1234", "e"]).data(&mut entitlements);
        assert_eq!(entitlements, json!({"plan": "enterprise", "[scrubbed]": ["for [scrubbed]"]}));
    }
}

//! Finds license keys, account names and ids, such as order numbers, in free text. The text may be a whole message from
//! a customer.

use super::registration::MAX_TEXT_BYTES;
use super::{Operations, Result};
use crate::db::{accounts::MatchingAccount, licenses::KeyInText};
use crate::model::{Key, OurLicenseId};
use crate::woonoow::scrub;
use std::ops::Range;

/// The most accounts that a search counts and lists. If more accounts match, the count is shown as "over" this number.
pub const MOST_ACCOUNTS_COUNTED: i64 = 10_000;
/// The most words that a search text may have. In a longer text, `possible_keys` might stop before the end and so miss
/// a key.
const MOST_WORDS: usize = 800;
/// The most results of each kind that one search returns. The kinds are licenses found by their key, accounts found by
/// their exact name, and numbers found in the text.
const MOST_OF_A_KIND: usize = 10;
const MOST_WORDS_OF_A_NAME: usize = 5;
/// The shortest text, in bytes, that is searched for in account names. A shorter text would match too many accounts.
const SHORTEST_NAME: usize = 2;

pub struct KeyOf {
    pub license: OurLicenseId,
    /// False if the matched key seems to be only part of a longer key in the text. For example, the registered key
    /// `ABCD-1234` matches in `ABCD-1234-2`, but the writer may mean a different key that is not registered.
    pub is_exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Order(i64),
    /// A number that may be the id of a license, a subscription or an order.
    Any(i64),
}

impl Operations {
    /// Returns the registered keys that this text contains, within the limits of `possible_keys`.
    async fn keys_in(&self, text: &str) -> Result<Vec<KeyInText>> {
        let mut found = Vec::from_iter(self.db.keys_in(&[text]).await?.into_iter().flatten());
        // The lookup above misses three kinds of key, so also look up the whole text as one key. It misses a key that
        // is shorter than `SHORTEST_KEY_IN_TEXT`, and a key with more than `MOST_GROUPS` groups of letters and digits
        // (`AB12-CD34` has two). It also misses a key that is stored under `Key::hash_as_typed`, which can happen if
        // two keys differ only in punctuation.
        let whole = self.db.license_ids_by_key(None, &Key::new(text)).await?;
        found.extend(whole.into_iter().map(|license| KeyInText { license, known: false, place: 0..text.len() }));
        Ok(found)
    }

    /// Masks the registered keys that `keys_in` finds in the text. A key made only of letters and spaces is masked only
    /// if the store has recognized it or it was imported. Without this rule, if a customer pasted "outage" as a key,
    /// that word would be masked in the note of every later override. `--clear --note outage` would then miss those
    /// overrides.
    pub(super) async fn without_keys(&self, text: &str) -> Result<String> {
        let is_plain_words = |key: &KeyInText| text[key.place.clone()].chars().all(|c| c.is_alphabetic() || c == ' ');
        let keys = self.keys_in(text).await?.into_iter().filter(|key| key.known || !is_plain_words(key));
        Ok(scrub::mask(text, keys.map(|key| key.place).collect()))
    }

    pub async fn licenses_of_keys_in(&self, text: &str) -> Result<Vec<KeyOf>> {
        let mut keys = self.keys_in(text).await?;
        // Customers sometimes register an ordinary word or an e-mail address in place of a key. Such a license must not
        // turn up in every search that happens to contain that word or address. So drop a match that has an `@`, and a
        // match that has no digit and is only part of the text. Neither rule applies to a `known` match, whose key the
        // store has found or an import has supplied.
        keys.retain(|key| {
            let typed = &text[key.place.clone()];
            let looks_like_a_key = typed == text || typed.contains(|c: char| c.is_ascii_digit());
            key.known || looks_like_a_key && !typed.contains('@')
        });
        let is_inside_another = |place: &Range<usize>| {
            keys.iter().any(|key| key.place != *place && key.place.start <= place.start && place.end <= key.place.end)
        };
        let outermost = keys.iter().filter(|key| !is_inside_another(&key.place));
        let mut found = Vec::from_iter(outermost.map(|key| KeyOf {
            license: key.license,
            is_exact: !goes_on(text[key.place.end..].chars()) && !goes_on(text[..key.place.start].chars().rev()),
        }));
        found.sort_by_key(|key| (key.license, !key.is_exact));
        found.dedup_by_key(|key| key.license);
        found.truncate(MOST_OF_A_KIND);
        Ok(found)
    }

    /// Returns the accounts whose name is the whole text, or is an e-mail address in the text. The case of ASCII
    /// letters is ignored.
    pub async fn accounts_in(&self, text: &str) -> Result<Vec<String>> {
        let names = Vec::from_iter(addresses_in(text).chain([text]));
        Ok(self.db.accounts_named(&names, MOST_OF_A_KIND as i64).await?)
    }

    pub async fn some_account_matches(&self, name: &str) -> Result<bool> {
        Ok(!self.db.accounts_containing(name, 0, 1, 1).await?.is_empty())
    }

    /// Returns one page of the accounts that match `name`, by the rule of `Db::accounts_containing`. `before` is how
    /// many accounts to skip.
    pub async fn matching_accounts(&self, name: &str, before: i64, limit: i64) -> Result<Vec<MatchingAccount>> {
        let Some(name) = name_in(name) else { return Ok(Vec::new()) };
        Ok(self.db.accounts_containing(name, before, limit, MOST_ACCOUNTS_COUNTED + 1).await?)
    }
}

/// Returns whether the text next to a matched key seems to continue that key, with a `-` or `_` and then a letter or
/// digit. `beside` yields the characters on one side of the key, nearest first.
fn goes_on(mut beside: impl Iterator<Item = char>) -> bool {
    matches!((beside.next(), beside.next()), (Some('-' | '_'), Some(next)) if next.is_alphanumeric())
}

pub fn is_too_long(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).count() > MOST_WORDS
}

/// Trims punctuation from the ends of `text`, and returns the rest as a term to search for in account names. Returns
/// `None` if the text cannot be a name, for example because it is a whole message, is too short or has no letter.
pub fn name_in(text: &str) -> Option<&str> {
    let name = text.trim_matches(|c: char| !c.is_alphanumeric() && c != '@');
    let is_a_name = name.contains(char::is_alphabetic)
        && !name.contains(char::is_control)
        && (SHORTEST_NAME..=MAX_TEXT_BYTES).contains(&name.len())
        && name.split_whitespace().count() <= MOST_WORDS_OF_A_NAME;
    is_a_name.then_some(name)
}

fn addresses_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "<>()[]\",;:=".contains(c));
    words.filter_map(|word| {
        // End the address at the first apostrophe after the `@`, because only the part before the `@` can contain an
        // apostrophe.
        let at = word.find('@')?;
        let end = word[at..].find(['\'', '’']).map_or(word.len(), |apostrophe| at + apostrophe);
        Some(word[..end].trim_matches(|c: char| !c.is_alphanumeric()))
    })
}

/// Returns the first few numbers in `text` that may be ids. A number counts if it is the whole text, or if it follows
/// `#`, "order", "order no", "order number" or "order id". It does not count after "key #", or if it looks like the
/// first group of a key, as in `#4821 1377 2950`. All other numbers are ignored, because they may be dates, sums of
/// money or parts of a key.
pub fn numbers_in(text: &str) -> Vec<Number> {
    let spaced = text.to_lowercase().replace('#', " # ");
    let words = spaced.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric() && c != '#'));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let mut numbers = Vec::new();
    for (place, word) in words.iter().enumerate() {
        let is_like_a_group = |next: &&str| next.len() == word.len() && next.contains(|c: char| c.is_ascii_digit());
        let Some(id) = word.parse().ok().filter(|_| !words.get(place + 1).is_some_and(is_like_a_group)) else {
            continue;
        };
        let number = match words[..place] {
            [.., "order"] | [.., "order", "#" | "no" | "number" | "id"] => Number::Order(id),
            [.., "key", "#"] => continue,
            [.., "#"] => Number::Any(id),
            [] if words.len() == 1 => Number::Any(id),
            _ => continue,
        };
        if !numbers.contains(&number) && numbers.len() < MOST_OF_A_KIND {
            numbers.push(number);
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::Number::*;
    use super::*;

    #[test]
    fn a_number_counts_only_alone_or_after_its_mark() {
        for (text, numbers) in [
            ("102", &[Any(102)][..]),
            ("(#102), #102 and #7.", &[Any(102), Any(7)]),
            ("On 3 May 2026, call 555 0100 about Order #880123.", &[Order(880123)]),
            ("order no. 55, order: 66", &[Order(55), Order(66)]),
            ("4821 1377 2950 3604", &[]),
            ("#4821 1377 2950 3604", &[]),
            ("#4821-ABCD-EFGH", &[]),
            ("key #4821 ABCD EFGH", &[]),
            ("#99999999999999999999", &[]),
        ] {
            assert_eq!(numbers_in(text), numbers, "{text}");
        }
    }
}
